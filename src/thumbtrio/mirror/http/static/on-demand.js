// Has the pending sources in view rendered ahead of the backlog.

import * as api from "./api.js";

const AT_ONCE = 2; // A browser opens six connections, and finished thumbnails need the rest.

export class OnDemand {
  variant;
  #wanted = [];
  #asked = new WeakSet();
  #running = 0;

  /** `onDone` gets the new description. */
  constructor(onDone) {
    this.onDone = onDone;
  }

  /** Replaces what was wanted before. */
  want(entries = this.#wanted) {
    this.#wanted = entries;
    while (this.variant && this.#running < AT_ONCE) {
      const entry = entries.find(({ source }) => source.state === "pending" && !this.#asked.has(source));
      if (!entry) return;
      this.#render(entry.source);
    }
  }

  async #render(source) {
    this.#asked.add(source);
    this.#running++;
    try {
      await fetch(api.onDemandUrl(this.variant, source.source), { method: "HEAD" });
      const described = await api.source(source.source);
      this.#asked.add(described);
      this.onDone(described);
    } catch {
      // The backlog gets to it in time, and an event then tells of it.
    }
    this.#running--;
    this.want();
  }
}
