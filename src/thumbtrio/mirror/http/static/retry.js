// The button that has failed sources tried again.

import * as api from "./api.js";
import { announce, element, icon } from "./dom.js";

/** `which` is `{ sources }` or `{ reason }`. */
export function retryButton(label, which, description = label) {
  const text = element("span", {}, label);
  const onclick = async () => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = true; // Unlike `disabled`, it keeps the focus.
    text.textContent = await api.retry(which).then(() => "Queued", () => "Could not retry");
    announce(text.textContent);
    setTimeout(() => ([text.textContent, button.ariaDisabled] = [label, null]), 2000);
  };
  const button = element("button", { class: "button", "aria-label": description, onclick }, icon("retry"), text);
  return button;
}
