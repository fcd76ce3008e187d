// The view of a folder or a search: its heading and its grid, or why there is none.

import * as address from "./address.js";
import { announce, byId, element, refill, setText, showNotice } from "./dom.js";
import { count } from "./format.js";
import { Grid } from "./grid.js";
import { Listing } from "./listing.js";
import { ancestry, baseOf, printable } from "./names.js";
import { OnDemand } from "./on-demand.js";

export class Pictures {
  listing;
  #status;
  #restoring = false;
  #behind = false;
  onDemand = new OnDemand((source) => this.listing.apply([source]));
  grid = new Grid(byId("grid"), {
    hrefOf: (open) => address.href({ folder: this.listing.folder, q: this.listing.q, open }),
    onRest: (entries) => this.#onRest(entries),
  });

  constructor(onChange) {
    this.onChange = onChange;
  }

  async show({ folder, q }) {
    const same = this.listing?.folder === folder && this.listing.q === q;
    if (same && !byId("pictures").hidden) return;
    byId("pictures").hidden = false;
    const position = history.state?.position;
    this.listing?.close();
    const listing = (this.listing = new Listing({ folder, q }, () => this.#update()));
    this.#restoring = true;
    this.grid.show(listing);
    scrollTo(0, 0);
    this.#describe();
    await (position ? listing.loadThrough(position.name) : listing.loadMore());
    if (listing !== this.listing) return;
    if (position && scrollY === 0) this.grid.restore(position);
    this.#restoring = false;
    if (listing.loaded) announce(count(listing.total, "picture"));
  }

  hide() {
    byId("pictures").hidden = true;
  }

  /** A source that is found or becomes pending has no event, but it shows in the counts. */
  setStatus(status) {
    const before = this.#status;
    this.#status = status;
    this.onDemand.variant = status.variants[0]?.name;
    this.onDemand.want();
    if (!this.listing) return;
    const shown = ({ counts }) => counts.current + counts.pending;
    const scanEnded = before?.scanning && !status.scanning;
    const stale = scanEnded || this.listing.error || (before && shown(before) !== shown(status));
    this.#behind ||= Boolean(stale);
    // A long list is read again only once things are calm.
    if (this.#behind && (this.listing.entries.length <= 2000 || !stale)) {
      this.#behind = false;
      this.listing.refresh();
    }
    this.#describe();
  }

  #update() {
    this.grid.update();
    this.#describe();
    this.onChange();
  }

  #onRest(entries) {
    if (byId("pictures").hidden || address.current().open) return;
    this.onDemand.want(entries);
    const position = scrollY > 0 ? this.grid.position() : null;
    if (!this.#restoring && JSON.stringify(position) !== JSON.stringify(history.state?.position ?? null)) {
      address.remember({ position });
    }
  }

  #describe() {
    const { folder, q, loaded, total } = this.listing;
    const nameOf = (path) => (path ? printable(baseOf(path)) : "All pictures");
    const parents = ancestry(folder).slice(0, q ? undefined : -1);
    refill(
      byId("crumbs"),
      parents.map((path) => element("a", { href: address.href({ folder: path }) }, nameOf(path))),
    );
    setText(byId("title"), q ? `“${printable(q)}”` : nameOf(folder));
    setText(byId("total"), loaded ? count(total, "picture") : "");
    byId("grid").ariaBusy = !loaded;
    showNotice(byId("notice"), this.#notice());
  }

  #notice() {
    const { entries, error, loaded, folder, q } = this.listing;
    const { finding, counts } = this.#status ?? {};
    if (entries.length) return undefined;
    if (error) return ["warning", "The pictures could not be listed", error.message];
    if (!loaded) return ["spinner", "Loading pictures…", ""];
    if (finding) return ["spinner", "Looking for pictures…", "They appear here as they are found."];
    if (q) return ["search", "No name matches", `No picture${folder && " in this folder"} has “${printable(q)}” in its name.`];
    const others = counts?.failed || counts?.skipped ? " Files without a thumbnail are under Problems." : "";
    return ["picture", "No pictures here yet", `Add some, and they appear at once.${others}`];
  }
}
