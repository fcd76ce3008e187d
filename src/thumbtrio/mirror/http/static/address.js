// The address bar holds the view: ?folder=trips/&q=beach&open=trips/a.jpg, or ?view=problems.

import { decode, query } from "./names.js";

let onChange;

export function current() {
  const given = new Map(
    location.search.slice(1).split("&").map((pair) => {
      const [key, ...value] = pair.replaceAll("+", " ").split("=");
      return [key, decode(value.join("="))];
    }),
  );
  const [view, folder, q, open] = ["view", "folder", "q", "open"].map((key) => given.get(key) ?? "");
  return { view, folder: folder && folder.replace(/\/?$/, "/"), q, open };
}

export function href(view) {
  const text = query(view);
  return text ? `?${text}` : location.pathname;
}

export function go(url, { replace = false, state = null } = {}) {
  history[replace ? "replaceState" : "pushState"](state, "", url);
  onChange();
}

/** Keeps something with this entry of the history, for reload and Back. */
export function remember(state) {
  history.replaceState({ ...history.state, ...state }, "");
}

/** Calls `listener` now and at each change. Links within the page then load nothing. */
export function follow(listener) {
  onChange = listener;
  history.scrollRestoration = "manual";
  addEventListener("popstate", listener);
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    if (!link || link.pathname !== location.pathname || link.hash) return;
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    if (link.href !== location.href) go(link.href, { state: { byLink: true } });
  });
  listener();
}
