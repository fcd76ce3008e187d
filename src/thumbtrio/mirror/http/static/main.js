// Joins the views to the address bar and to the server.

import * as address from "./address.js";
import { byId, setText } from "./dom.js";
import { Folders } from "./folders.js";
import { number } from "./format.js";
import * as live from "./live.js";
import { baseOf, printable } from "./names.js";
import { Pictures } from "./pictures.js";
import { Problems } from "./problems.js";
import { showOffline, showProgress } from "./progress.js";
import { Search } from "./search.js";
import { Viewer } from "./viewer.js";

const viewer = new Viewer((source) => pictures.onDemand.want([{ source }]));
const pictures = new Pictures(() => viewer.update());
const problems = new Problems();
const folders = new Folders(byId("folders"));
const search = new Search(byId("search"));
let counts;

address.follow(() => {
  const view = address.current();
  const inProblems = view.view === "problems";
  const wasOpen = viewer.name;
  const [shown, hidden] = inProblems ? [problems, pictures] : [pictures, problems];
  hidden.hide();
  shown.show(view);
  viewer.show(view.open, inProblems ? null : pictures.listing);
  if (wasOpen && !view.open && !inProblems) pictures.grid.focus(wasOpen);
  folders.show(inProblems ? null : view.folder);
  search.show(view);
  byId("to-all").ariaCurrent = !inProblems && !view.folder ? "page" : null;
  byId("to-problems").ariaCurrent = inProblems ? "page" : null;
  const title = baseOf(view.open) || (inProblems && "Problems") || view.q || baseOf(view.folder);
  document.title = title ? `${printable(title)} · thumbtrio` : "thumbtrio";
});

live.follow({
  onSources(sources) {
    pictures.listing?.apply(sources);
    viewer.apply(sources);
    if (sources.some(({ state }) => state !== "current")) problems.refresh();
    counts = null; // A move changes the folders, but none of the counts.
  },

  onStatus(status) {
    showConnection("connected");
    showProgress(status);
    pictures.setStatus(status);
    const { current, pending, failed, skipped } = status.counts;
    setText(byId("source"), printable(baseOf(status.source)));
    byId("source").title = printable(status.source);
    setText(byId("all-count"), number(current + pending));
    setText(byId("problem-count"), failed + skipped ? number(failed || skipped) : "");
    byId("problem-count").classList.toggle("alarming", failed > 0);
    const before = counts;
    counts = `${current + pending} ${failed} ${skipped}`;
    if (counts !== before) {
      folders.refresh();
      problems.refresh();
    }
  },

  onLost(error) {
    showConnection(error.status === 401 ? "locked" : "lost");
    showOffline();
  },

  onGap() {
    for (const view of [pictures.listing, folders, problems, viewer]) view?.refresh();
  },
});

function showConnection(state) {
  byId("lost").hidden = state !== "lost";
  byId("locked").hidden = state !== "locked";
  document.body.classList.toggle("locked", state === "locked");
  if (state === "locked") viewer.show("");
}
