// The DOM, request and token helpers of both pages.

const TOKEN_STORAGE_KEY = "token";
const DOWNLOAD_URL_LIFETIME_MS = 60_000;
export const HTTP_UNAUTHORIZED = 401;
export const MISSING_VALUE_TEXT = "–";
export const ASCENDING = 1;
export const DESCENDING = -1;

/** A failed request. `status` is 0 if there was no response. */
export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function getElement(id) {
  return document.getElementById(id);
}

/** Creates an element. A string in `children` becomes a text node, never HTML. */
export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function formatNumber(value, fractionDigits = 0) {
  if (value === null) return MISSING_VALUE_TEXT;
  const options = { minimumFractionDigits: fractionDigits, maximumFractionDigits: fractionDigits };
  return value.toLocaleString("en", options);
}

export function showError(message) {
  const banner = getElement("error");
  banner.textContent = message;
  banner.hidden = !message;
  banner.scrollIntoView({ block: "nearest" });
}

export function saveBlob(blob, fileName) {
  const url = URL.createObjectURL(blob);
  createElement("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), DOWNLOAD_URL_LIFETIME_MS);
}

/** Calls `fetch` with the stored token. Throws a `RequestError` unless the status is a success. */
export async function fetchWithToken(path, options) {
  const token = sessionStorage.getItem(TOKEN_STORAGE_KEY);
  const headers = { ...options.headers };
  if (token) headers.Authorization = `Bearer ${token}`;

  let response;
  try {
    response = await fetch(path, { ...options, headers });
  } catch (error) {
    throw options.signal?.aborted ? error : new RequestError("The server cannot be reached.", 0);
  }
  if (response.ok) return response;

  if (response.status === HTTP_UNAUTHORIZED) {
    sessionStorage.removeItem(TOKEN_STORAGE_KEY);
    // The first visit has no token yet. That is not a user error, so its message is empty.
    throw new RequestError(token ? "The token is invalid." : "", response.status);
  }
  const errorBody = await response.json().catch(() => ({}));
  throw new RequestError(errorBody.detail ?? `The server returned status ${response.status}.`, response.status);
}

export function showTokenForm() {
  getElement("token-form").hidden = false;
  getElement("main").hidden = true;
  getElement("token").focus();
}

/** Stores each token that the user submits, and then calls `callback`. */
export function handleTokenSubmission(callback) {
  getElement("token-form").onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem(TOKEN_STORAGE_KEY, getElement("token").value.trim());
    getElement("token").value = "";
    callback();
  };
}
