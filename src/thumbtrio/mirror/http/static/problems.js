// The view of failed and skipped files, grouped by reason.

import * as address from "./address.js";
import * as api from "./api.js";
import { byId, element, icon, refill, setText, showNotice } from "./dom.js";
import { count, number, sentence } from "./format.js";
import { printable } from "./names.js";
import { retryButton } from "./retry.js";

const PAGE = 100;
const GROUPS = 100;
const OPEN_GROUPS = 4;

export class Problems {
  #groups = new Map();
  #shown = GROUPS;
  #request = 0;

  constructor() {
    byId("more-groups").addEventListener("click", () => {
      this.#shown += GROUPS;
      this.refresh();
    });
  }

  show() {
    if (!byId("problems").hidden) return;
    byId("problems").hidden = false;
    scrollTo(0, 0);
    if (!this.#groups.size) showNotice(byId("problems-notice"), ["spinner", "Loading…", ""]);
    this.refresh();
  }

  hide() {
    byId("problems").hidden = true;
  }

  async refresh() {
    if (byId("problems").hidden) return;
    const request = ++this.#request;
    try {
      const { groups } = await api.problems();
      if (request === this.#request) this.#draw(groups);
    } catch (error) {
      showNotice(byId("problems-notice"), ["warning", "The problems could not be listed", error.message]);
    }
  }

  #draw(all) {
    const known = this.#groups;
    this.#groups = new Map();
    let hidden = 0;
    for (const state of ["failed", "skipped"]) {
      const groups = all.filter((group) => group.state === state).sort((a, b) => b.count - a.count);
      const nodes = groups.slice(0, this.#shown).map((group, index) => {
        const key = `${state} ${group.reason}`;
        const view = known.get(key) ?? new Group(group, state === "failed" && index < OPEN_GROUPS);
        this.#groups.set(key, view);
        view.update(group.count);
        return view.node;
      });
      hidden += groups.length - nodes.length;
      const list = byId(`${state}-groups`);
      if (nodes.length !== list.children.length || nodes.some((node) => node.parentNode !== list)) {
        list.replaceChildren(...nodes);
      }
      byId(state).hidden = !groups.length;
      setText(byId(`${state}-total`), count(groups.reduce((sum, group) => sum + group.count, 0), "file"));
    }
    byId("more-groups").hidden = !hidden;
    showNotice(byId("problems-notice"), all.length ? undefined : ["check", "No problems", "No file has failed or been skipped."]);
  }
}

/** The files of one reason. They are listed once it is open. */
class Group {
  #files = [];
  #next = null;
  #request = 0;

  constructor({ state, reason }, open) {
    this.filter = { state, reason, limit: PAGE };
    const title = sentence(printable(reason ?? "no reason was given"));
    this.total = element("span", { class: "count" });
    this.list = element("ul");
    this.more = element("button", { class: "button", hidden: "", onclick: () => this.#load(this.#next) }, "Show more");
    this.details = element(
      "details",
      { open: open ? "" : null, ontoggle: () => this.#load() },
      element("summary", {}, icon("next"), element("span", { class: "label" }, title), this.total),
      this.list,
      this.more,
    );
    const retry = state === "failed" && retryButton("Retry", { reason }, `Retry: ${title}`);
    this.node = element("div", { class: "group" }, this.details, retry);
  }

  update(total) {
    setText(this.total, number(total));
    if (this.#files.length && this.#files.length <= PAGE) this.#load();
  }

  async #load(cursor) {
    if (!this.details.open) return;
    const request = ++this.#request;
    try {
      const page = await api.sources({ ...this.filter, cursor });
      if (request !== this.#request) return;
      this.#files = [...(cursor ? this.#files : []), ...page.sources.map((one) => one.source)];
      this.#next = page.next;
      this.more.hidden = !page.next;
      const link = (open) => element("a", { href: address.href({ view: "problems", open }) }, printable(open));
      refill(this.list, this.#files.map((name) => element("li", {}, link(name))));
    } catch (error) {
      refill(this.list, [element("li", {}, error.message)]);
    }
  }
}
