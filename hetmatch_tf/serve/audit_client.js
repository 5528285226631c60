// The requests of the audit page, and the queue that saves decisions.

import { fetchWithToken } from "./common.js";

const AUDIT_ID_STORAGE_KEY = "audit_id";
const SAVE_RETRY_MS = 2000;
// The server accepts 1,000 decisions in a request. Each one is also limited in size.
const DECISIONS_PER_REQUEST = 500;
// A `keepalive` request outlives the page, but browsers limit its body to 64 KiB.
const MAX_KEEPALIVE_DECISIONS = 50;
const HTTP_SERVICE_UNAVAILABLE = 503;

// Each tab keeps its own id, so that another tab's new audit cannot redirect this tab's requests.
let auditId = sessionStorage.getItem(AUDIT_ID_STORAGE_KEY) ?? localStorage.getItem(AUDIT_ID_STORAGE_KEY);

export function hasAuditId() {
  return auditId !== null;
}

/** Selects the audit of later requests, also after a reload and in a new tab. Null forgets it. */
export function setAuditId(newId) {
  for (const storage of [sessionStorage, localStorage]) {
    if (newId !== null) storage.setItem(AUDIT_ID_STORAGE_KEY, newId);
    else if (storage.getItem(AUDIT_ID_STORAGE_KEY) === auditId) storage.removeItem(AUDIT_ID_STORAGE_KEY);
  }
  auditId = newId;
}

/** Sends a request to a route under /v1/audit. `body` is a file, a JSON value or undefined. */
export function sendRequest(method, route, body, options = {}) {
  const isFile = body instanceof Blob;
  const headers = { "Audit-Id": auditId ?? "", "Content-Type": `application/${isFile ? "octet-stream" : "json"}` };
  const content = isFile ? body : JSON.stringify(body);
  return fetchWithToken(`v1/audit${route}`, { method, headers, body: content, ...options });
}

export async function fetchJson(method, route, body) {
  const response = await sendRequest(method, route, body);
  return response.json();
}

export function isTransientError(error) {
  return error.status === 0 || error.status === HTTP_SERVICE_UNAVAILABLE;
}

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** The decisions on one result. It sends changes to the server in order, and retries while it is unreachable. */
export class DecisionStore {
  #revision;
  #decisions;
  #callbacks;
  #unsavedRowIds = new Set();
  #saving = null;

  /** `callbacks` has `onChange(saveState)` and `onError(error)`. */
  constructor({ revision, decisions }, callbacks) {
    this.#revision = revision;
    this.#decisions = new Map(Object.entries(decisions));
    this.#callbacks = callbacks;
  }

  get isSaving() {
    return this.#saving !== null;
  }

  getDecision(row) {
    return this.#decisions.get(row.row_id) ?? {};
  }

  /** Returns the user's edit of a field, or else the proposed value. */
  getValue(row, field) {
    return this.getDecision(row)[field] ?? row[field];
  }

  countRows(rows, accept) {
    return rows.filter((row) => this.getDecision(row).accept === accept).length;
  }

  /** Merges `fields` into the decision of each row. An undefined value clears its field. */
  updateRows(rows, fields) {
    for (const row of rows) {
      this.#decisions.set(row.row_id, { ...this.getDecision(row), ...fields });
      this.#unsavedRowIds.add(row.row_id);
    }
    this.#callbacks.onChange("Saving…");
    this.waitUntilSaved().catch(this.#callbacks.onError);
  }

  /** Resolves when the server has every decision. */
  async waitUntilSaved() {
    if (this.#unsavedRowIds.size > 0) this.#saving ??= this.#saveDecisions();
    await this.#saving;
  }

  async #saveDecisions() {
    try {
      while (this.#unsavedRowIds.size > 0) await this.#saveBatch();
      this.#callbacks.onChange("Saved");
    } finally {
      this.#saving = null;
    }
  }

  async #saveBatch() {
    const rowIds = [...this.#unsavedRowIds].slice(0, DECISIONS_PER_REQUEST);
    const decisions = Object.fromEntries(rowIds.map((rowId) => [rowId, this.#decisions.get(rowId)]));
    const keepalive = rowIds.length <= MAX_KEEPALIVE_DECISIONS;
    try {
      await sendRequest("POST", "/decisions", { revision: this.#revision, decisions }, { keepalive });
    } catch (error) {
      this.#callbacks.onChange("Not saved");
      if (!isTransientError(error)) throw error;
      await sleep(SAVE_RETRY_MS);
      return;
    }
    // A decision that changed during the request is still unsaved.
    for (const rowId of rowIds) {
      if (this.#decisions.get(rowId) === decisions[rowId]) this.#unsavedRowIds.delete(rowId);
    }
  }
}
