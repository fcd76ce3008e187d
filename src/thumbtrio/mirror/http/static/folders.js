// The tree of folders, open along the path to the current one.

import * as address from "./address.js";
import * as api from "./api.js";
import { element, icon, refill } from "./dom.js";
import { number } from "./format.js";
import { STATES } from "./listing.js";
import { ancestry, printable } from "./names.js";

const BATCH = 200;

export class Folders {
  #folder = null;
  #children = new Map();
  #shown = new Map();
  #loading = new Set();

  constructor(list) {
    this.list = list;
  }

  /** With null, no folder is the current one. */
  show(folder) {
    if (folder === this.#folder && this.#children.size) return;
    this.#folder = folder;
    this.#draw();
    this.refresh();
  }

  refresh() {
    for (const path of ancestry(this.#folder ?? "")) this.#load(path);
  }

  async #load(prefix) {
    if (this.#loading.has(prefix)) return;
    this.#loading.add(prefix);
    try {
      const page = await api.sources({ prefix, delimiter: "/", state: STATES, limit: 1 });
      this.#children.set(prefix, page.folders);
      this.#draw();
    } catch {
      // The tree stays as it was. A lost connection is reported elsewhere, and its return refreshes.
    }
    this.#loading.delete(prefix);
  }

  #draw() {
    refill(this.list, this.#rows("", 1));
  }

  #rows(parent, level) {
    const current = this.#folder ?? "";
    const all = this.#children.get(parent) ?? [];
    const shown = this.#shown.get(parent) ?? BATCH;
    const row = (content) => {
      const item = element("li", { "aria-level": level, class: parent === current ? "child" : null }, content);
      item.style.setProperty("--level", level - 1);
      return item;
    };
    const rows = all.flatMap(({ name, path, sources }, index) => {
      const open = current.startsWith(path);
      if (index >= shown && !open) return [];
      const link = element(
        "a",
        { href: address.href({ folder: path }), title: printable(name), "aria-current": path === current ? "page" : null },
        icon("folder"),
        element("span", { class: "label" }, printable(name)),
        element("span", { class: "count" }, number(sources)),
      );
      return [row(link), ...(open ? this.#rows(path, level + 1) : [])];
    });
    const onclick = () => {
      this.#shown.set(parent, shown + 5 * BATCH);
      this.#draw();
    };
    if (all.length > shown) rows.push(row(element("button", { onclick, "data-key": parent }, `${number(all.length - shown)} more…`)));
    return rows;
  }
}
