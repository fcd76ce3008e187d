// Follows the server: its events, in batches, its status, and whether it is there at all.

import * as api from "./api.js";

const BATCH_MS = 200;
const [BUSY_POLL_MS, IDLE_POLL_MS] = [1000, 3000];

/**
 * `onSources` gets changed descriptions, `onStatus` each status, and `onLost` each failure to get
 * one. `onGap` is called when events may have been missed.
 */
export function follow({ onSources, onStatus, onLost, onGap }) {
  let stream = null;
  let batch = [];
  let timer;
  let polling = false;
  let polledAt = 0;
  let found;

  function connect() {
    stream = api.events();
    stream.onopen = onGap;
    stream.onerror = disconnect; // The next status that arrives connects again.
    stream.onmessage = ({ data }) => {
      if (batch.push(JSON.parse(data).data) === 1) setTimeout(flush, BATCH_MS);
    };
  }

  function disconnect() {
    stream?.close();
    stream = null;
  }

  function flush() {
    const sources = batch;
    batch = [];
    onSources(sources);
    if (performance.now() - polledAt > BUSY_POLL_MS) poll();
  }

  async function poll() {
    if (polling) return;
    clearTimeout(timer);
    [polling, polledAt] = [true, performance.now()];
    const status = await api.status().catch(onLost);
    polling = false;
    if (!document.hidden) {
      const idle = status && !status.scanning && !status.counts.pending;
      timer = setTimeout(poll, idle ? IDLE_POLL_MS : BUSY_POLL_MS);
      if (status && !stream) connect();
    }
    if (!status) return;
    // A scan waits for the workers, so it can go on for long after the last file was found.
    const before = found;
    found = Object.values(status.counts).reduce((sum, count) => sum + count);
    onStatus({ ...status, finding: status.scanning && (!found || found !== before) });
  }

  // All tabs share six connections, so one that nobody sees gives its stream up.
  document.addEventListener("visibilitychange", () => (document.hidden ? disconnect() : poll()));
  poll();
}
