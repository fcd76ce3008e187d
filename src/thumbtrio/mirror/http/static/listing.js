// The sources of one folder or search: loaded page by page, in order, and kept current by events.

import * as api from "./api.js";
import { compare } from "./names.js";

export const STATES = ["current", "pending"];
const FIRST_PAGE = 200;
const PAGE = 1000;

export class Listing {
  /** An entry is `{ name, source }`. It stays the same object while its description changes. */
  entries = [];
  total = 0;
  loaded = false;
  error = null;
  #byName = new Map();
  #cursor = null;
  #loading = null;
  #overtaking = null; // Events that came while a page was on its way, and may be newer than it.
  #abort = new AbortController();

  constructor({ folder, q }, onChange) {
    this.folder = folder;
    this.q = q;
    this.onChange = onChange;
  }

  get complete() {
    return this.loaded && !this.#cursor;
  }

  close() {
    this.#abort.abort();
    this.onChange = () => {};
  }

  get(name) {
    return this.#byName.get(name);
  }

  indexOf(name) {
    return this.entries.indexOf(this.#byName.get(name));
  }

  loadMore() {
    if (this.complete) return Promise.resolve();
    return this.#load(async () => {
      const page = await this.#page(this.#cursor, this.loaded ? PAGE : FIRST_PAGE);
      this.#append(page.sources, this.#byName);
      return page;
    });
  }

  async loadThrough(name) {
    while (!this.#covers(name) && !this.#abort.signal.aborted) {
      await this.loadMore();
      if (this.error) return;
    }
  }

  /** Reads again what was loaded, for the changes that no event told of. */
  async refresh() {
    while (this.#loading) await this.#loading;
    await this.#load(async () => {
      const wanted = Math.max(FIRST_PAGE, this.entries.length + (this.complete ? PAGE : 0));
      const sources = [];
      let page;
      do {
        page = await this.#page(page?.next, Math.min(PAGE, wanted - sources.length));
        sources.push(...page.sources);
      } while (page.next && sources.length < wanted);
      const known = this.#byName;
      [this.entries, this.#byName] = [[], new Map()];
      this.#append(sources, known);
      return page;
    });
  }

  apply(sources) {
    this.#overtaking?.push(sources);
    if (sources.filter((source) => this.#put(source)).length) this.onChange();
  }

  /** Whether it was of any concern here. */
  #put(source) {
    const name = source.source;
    const entry = this.#byName.get(name);
    const belongs = STATES.includes(source.state);
    if (entry && belongs) {
      entry.source = source;
    } else if (entry) {
      this.entries.splice(this.entries.indexOf(entry), 1);
      this.#byName.delete(name);
      this.total--;
    } else if (belongs && this.#matches(name) && this.#covers(name)) {
      this.#byName.set(name, { name, source });
      this.entries.splice(this.#placeOf(name), 0, this.#byName.get(name));
      this.total++;
    } else {
      return false;
    }
    return true;
  }

  #matches(name) {
    return name.startsWith(this.folder) && name.toLowerCase().includes(this.q.toLowerCase());
  }

  #covers(name) {
    return this.complete || (this.entries.length > 0 && compare(name, this.entries.at(-1).name) <= 0);
  }

  #placeOf(name) {
    let [low, high] = [0, this.entries.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (compare(this.entries[middle].name, name) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  #append(sources, known) {
    for (const source of sources) {
      const entry = Object.assign(known.get(source.source) ?? { name: source.source }, { source });
      this.entries.push(entry);
      this.#byName.set(entry.name, entry);
    }
  }

  #page(cursor, limit) {
    const filter = { prefix: this.folder, q: this.q, state: STATES, limit, cursor };
    return api.sources(filter, this.#abort.signal);
  }

  /** One load at a time. `read` returns the last page that it took in. */
  #load(read) {
    this.#loading ??= (async () => {
      this.#overtaking = [];
      try {
        const page = await read();
        [this.#cursor, this.total, this.loaded, this.error] = [page.next, page.total, true, null];
        for (const source of this.#overtaking.flat()) this.#put(source);
        if (this.complete) this.total = this.entries.length;
      } catch (error) {
        this.error = error;
      }
      this.#loading = this.#overtaking = null;
      this.onChange();
    })();
    return this.#loading;
  }
}
