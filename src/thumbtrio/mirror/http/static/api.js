// The server's API.

import { encode, query } from "./names.js";

export class ApiError extends Error {
  /** `status` is 0 if there was no answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(url, options) {
  let response, body;
  try {
    response = await fetch(url, options);
    body = await response.text();
  } catch (error) {
    throw error.name === "AbortError" ? error : new ApiError(0, "The server does not answer.");
  }
  if (response.ok) return JSON.parse(body);
  const isJson = response.headers.get("Content-Type")?.includes("json"); // A proxy's answer is not.
  throw new ApiError(response.status, isJson ? JSON.parse(body).detail : `The server answered ${response.status}.`);
}

export const status = () => request("api/status");
export const problems = () => request("api/problems");
export const source = (name) => request(`api/sources/${encode(name)}`);
export const sources = (filter, signal) => request(`api/sources?${query(filter)}`, { signal });
export const events = () => new EventSource("api/events");

export const retry = (which) =>
  request("api/retry", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(which),
  });

export const thumbnailUrl = ({ path, version }) =>
  `thumbs/${encode(path)}${version ? `?v=${encode(version)}` : ""}`;

/** Asking for it has the source rendered ahead of the backlog. */
export const onDemandUrl = (variant, name) => `thumbs/${encode(variant)}/${encode(name)}`;
