// The header's progress: how much is done, how fast, and how long the rest will take.

import { announce, byId, setText } from "./dom.js";
import { duration, number } from "./format.js";

const WINDOW_MS = 15_000;
let samples = [];

export function showProgress({ counts, scanning, finding }) {
  const done = counts.current + counts.failed;
  const total = done + counts.pending;
  const rate = rateOf(done, counts.pending);
  if (counts.pending) {
    const left = finding ? "still scanning" : rate && `${duration(counts.pending / rate)} left`;
    const details = [rate && `${number(rate)}/s`, left].filter(Boolean).join(" · ");
    show("working", `${number(done)} of ${number(total)}`, details, done / total);
  } else if (scanning) {
    show("working", "Scanning…");
  } else {
    show("idle", "Up to date");
  }
}

export function showOffline() {
  samples = [];
  show("offline", "Disconnected");
}

/** Sources a second, lately; 0 until that is known. */
function rateOf(done, pending) {
  const now = performance.now();
  samples = pending ? [...samples.filter((old) => now - old.now < WINDOW_MS && old.done <= done), { now, done }] : [];
  const [first] = samples;
  return first && now > first.now ? (1000 * (done - first.done)) / (now - first.now) : 0;
}

function show(state, summary, details = "", fraction = null) {
  const box = byId("progress");
  if (box.dataset.state === "working" && state === "idle") announce("All thumbnails are up to date");
  box.dataset.state = state;
  setText(byId("summary"), summary);
  setText(byId("details"), details);
  Object.assign(byId("bar"), { hidden: fraction === null, value: fraction ?? 0 });
}
