// The audit page: its files, its settings and its tabs. Users' text enters the DOM only as text nodes.

import { ChangesView } from "./audit_changes.js";
import {
  DecisionStore,
  fetchJson,
  hasAuditId,
  isTransientError,
  sendRequest,
  setAuditId,
  sleep,
} from "./audit_client.js";
import { createSummaryView } from "./audit_summary.js";
import { convertRows, createSheetView, formatCount, formatMessage } from "./audit_table.js";
import { openUploadDialog } from "./audit_upload.js";
import {
  HTTP_UNAUTHORIZED,
  createElement,
  formatNumber,
  getElement,
  handleTokenSubmission,
  saveBlob,
  showError,
  showTokenForm,
} from "./common.js";

const HTTP_NOT_FOUND = 404;
const POLL_INTERVAL_MS = 250;
const KIB = 1024;
const MIB = 1024 * KIB;
const SUMMARY_TAB = "Summary";
const CHANGES_TAB = "Changes";
const TAB_STORAGE_KEY = "audit_tab";
const ACCOUNT_STORAGE_KEY = "audit_account";
const SETTINGS_STORAGE_KEY = "audit_settings"; // Includes edits that no run has used yet.
const TAB_KEY_OFFSETS = { ArrowLeft: -1, ArrowRight: 1 };
const TARGET_EXAMPLES = { max_cpa: "25", max_acos: "30%", min_roas: "4" };
const BRAND_SETTINGS = ["brand", "rival_brands"];
const OUTDATED_MESSAGE = "This result is from earlier files or settings. Run the audit to update it.";

const state = {
  options: null, // The response of /v1/audit/options.
  status: null, // Null until the first file creates an audit.
  result: null,
  rows: [], // The changes of all accounts.
  accountRows: [],
  context: null, // The argument of `createChangeTable`.
  changesView: null,
  activity: "", // What the page is waiting for; empty if it is idle.
  message: "", // What the last run did to the decisions.
};

// Errors and progress

function handleError(error) {
  // After a 401, the next token may belong to another advertiser.
  if ([HTTP_UNAUTHORIZED, HTTP_NOT_FOUND].includes(error.status)) clearAudit();
  if (error.status === HTTP_UNAUTHORIZED) showTokenForm();
  if (error.status === HTTP_NOT_FOUND) setAuditId(null);
  showError(formatMessage(error.message));
}

/** Runs `callback` unless another action is in progress, and displays its progress and its error. */
async function runAction(activity, callback) {
  if (state.activity) return;
  const focusedElement = document.activeElement;
  showError("");
  setActivity(activity);
  try {
    await callback();
  } catch (error) {
    handleError(error);
  } finally {
    setActivity("");
    restoreFocus(focusedElement);
  }
}

/** Disabling or hiding a control removes its focus. If the control is gone, the selected tab takes it. */
function restoreFocus(element) {
  const hasLostFocus = document.activeElement === document.body || !document.activeElement.checkVisibility();
  if (!hasLostFocus) return;
  const target = element.checkVisibility() ? element : document.querySelector('[aria-selected="true"]');
  target?.focus({ preventScroll: true });
}

function setActivity(activity) {
  state.activity = activity;
  renderSetup();
}

// Files and settings

function formatFileSize(byteCount) {
  if (byteCount < MIB) return `${formatNumber(Math.ceil(byteCount / KIB))} KiB`;
  return `${formatNumber(byteCount / MIB, 1)} MiB`;
}

function createFileItem({ file_id: fileId, name, byte_count: byteCount }) {
  const removeFile = async () => {
    state.status = await fetchJson("DELETE", `/files?${new URLSearchParams({ file_id: fileId })}`);
  };
  const onclick = () => runAction(`Removing ${name}…`, removeFile);
  const button = createElement("button", { type: "button", ariaLabel: `Remove ${name}`, onclick }, "✕");
  const size = createElement("span", { className: "note" }, formatFileSize(byteCount));
  return createElement("li", {}, createElement("bdi", {}, name), size, button);
}

function renderSetup() {
  const { status, activity, result } = state;
  const files = status?.files ?? [];
  const isBusy = activity !== "";
  getElement("files").replaceChildren(...files.map(createFileItem));
  getElement("setup-summary").textContent = files.map(({ name }) => name).join(", ");
  getElement("progress").textContent = activity;
  getElement("inputs").disabled = isBusy;
  getElement("run").disabled = isBusy || files.length === 0;
  getElement("delete").disabled = isBusy && !status?.is_running;
  getElement("delete").hidden = status === null;
  getElement("download-workbook").disabled = isBusy;
  getElement("result").inert = Boolean(status?.is_running);
  const message = result && status.is_outdated && !status.is_running ? OUTDATED_MESSAGE : state.message;
  getElement("banner").textContent = message;
  getElement("banner").hidden = !message;
}

function renderTargetInput() {
  const targetKind = getElement("target-kind").value;
  // The server parses a ratio, which may have a percent sign.
  getElement("target-value").type = targetKind === "max_cpa" ? "number" : "text";
  getElement("target-value").placeholder = `Such as ${TARGET_EXAMPLES[targetKind]}; assumed if empty`;
}

function listReadOptionControls() {
  return [...getElement("read-options").querySelectorAll("[name]")];
}

function readSettings() {
  const targetKind = getElement("target-kind").value;
  const targetText = getElement("target-value").value;
  return {
    [targetKind]: targetKind === "max_cpa" ? Number(targetText) : targetText,
    ...Object.fromEntries(BRAND_SETTINGS.map((name) => [name, getElement(name).value])),
    read_options: Object.fromEntries(listReadOptionControls().map(({ name, value }) => [name, value])),
  };
}

function renderSettings(settings) {
  const targetKind = Object.keys(TARGET_EXAMPLES).find((name) => settings[name]) ?? "max_cpa";
  getElement("target-kind").value = targetKind;
  renderTargetInput();
  getElement("target-value").value = settings[targetKind] || "";
  for (const name of BRAND_SETTINGS) getElement(name).value = settings[name];
  for (const control of listReadOptionControls()) control.value = settings.read_options[control.name];
}

async function uploadFile(file) {
  const maxBytes = state.options.max_file_bytes;
  if (file.size > maxBytes) {
    const sizes = `${formatFileSize(file.size)} exceeds the limit of ${formatFileSize(maxBytes)} for a file`;
    throw new Error(`${file.name}: ${sizes}. Compress it as a zip file, or download a shorter period.`);
  }
  // The browser lists a dropped directory as a file that cannot be read.
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error(`${file.name}: cannot be read. If it is a directory, drop the files in it.`);
  });
  if (state.status === null) {
    state.status = await fetchJson("POST", "");
    setAuditId(state.status.audit_id);
  }
  setActivity(`Uploading ${file.name}…`);
  state.status = await fetchJson("PUT", `/files?${new URLSearchParams({ name: file.name })}`, file);
}

/** Uploads each file that the server accepts, and reports all the others. */
function uploadFiles(files) {
  getElement("setup").open = true;
  return runAction("Uploading…", async () => {
    const messages = [];
    for (const file of files) {
      await uploadFile(file).catch((error) => {
        if ([HTTP_UNAUTHORIZED, HTTP_NOT_FOUND].includes(error.status)) throw error;
        messages.push(error.message);
      });
    }
    showError(messages.join("\n"));
  });
}

// Runs

async function runAudit() {
  const oldStore = state.context?.store;
  const oldRows = state.rows;
  await oldStore?.waitUntilSaved();
  state.status = await fetchJson("POST", "/run", readSettings());
  await loadOutcome();
  if (oldStore && state.context && state.context.store !== oldStore) {
    const oldCount = oldRows.length - oldStore.countRows(oldRows, undefined);
    const keptCount = state.rows.length - state.context.store.countRows(state.rows, undefined);
    const explanation = "The other rows are no longer proposed, or have a new bid for you to review.";
    const summary = `Kept ${formatNumber(keptCount)} of your ${formatCount(oldCount, "decision")}.`;
    state.message = keptCount < oldCount ? `${summary} ${explanation}` : "";
  }
}

/** Waits for the run in progress, if any, and displays the current result. */
async function loadOutcome() {
  while (state.status?.is_running) {
    setActivity("Auditing…");
    await sleep(POLL_INTERVAL_MS);
    try {
      const status = await fetchJson("GET", "");
      state.status &&= status;
    } catch (error) {
      // The status is null if the user has deleted the audit during the run.
      if (state.status !== null && !isTransientError(error)) throw error;
    }
  }
  if (state.status === null) return;
  const { revision, error, is_outdated: isOutdated } = state.status;
  if (revision > 0 && revision !== state.result?.revision) await loadResult();
  getElement("setup").open = revision === 0 || isOutdated || error !== null;
  if (error) showError(formatMessage(error));
}

async function loadResult() {
  const result = await fetchJson("GET", "/result");
  const decisions = await fetchJson("GET", "/decisions");
  // If another tab's run ended between the two requests, the server must refuse this result's decisions.
  const store = new DecisionStore(
    { ...decisions, revision: result.revision },
    { onChange: renderDecisionCounts, onError: handleError },
  );
  const columnKinds = Object.fromEntries(result.changes.columns.map(({ name, kind }) => [name, kind]));
  Object.assign(state, { result, rows: convertRows(result.changes), context: { store, columnKinds }, message: "" });

  const accountNames = result.accounts.map(({ name }) => name);
  const accountSelect = getElement("account");
  accountSelect.replaceChildren(...accountNames.map((name) => new Option(name)));
  accountSelect.selectedIndex = Math.max(accountNames.indexOf(sessionStorage.getItem(ACCOUNT_STORAGE_KEY)), 0);
  accountSelect.hidden = accountNames.length === 1;
  getElement("account-name").hidden = accountNames.length > 1;
  getElement("result").hidden = false;
  renderAccount();
}

function clearAudit() {
  Object.assign(state, { status: null, result: null, rows: [], accountRows: [], message: "" });
  Object.assign(state, { context: null, changesView: null });
  for (const id of ["account", "account-name", "sheet-tabs", "panel", "upload-content"]) {
    getElement(id).replaceChildren();
  }
  for (const key of [TAB_STORAGE_KEY, ACCOUNT_STORAGE_KEY, SETTINGS_STORAGE_KEY]) sessionStorage.removeItem(key);
  getElement("result").hidden = true;
  getElement("setup").open = true;
  getElement("settings").reset();
  renderTargetInput();
  renderSetup();
}

async function deleteAudit() {
  if (!confirm("Delete this audit's files and decisions from the server?")) return;
  showError("");
  clearAudit();
  await sendRequest("DELETE", "");
  if (state.status === null) setAuditId(null); // Otherwise a new file has already created the next audit.
}

// The result

function getAccount() {
  return state.result.accounts[getElement("account").selectedIndex];
}

function renderDecisionCounts(saveState) {
  if (state.context === null) return;
  const acceptedCount = state.context.store.countRows(state.accountRows, "yes");
  const rejectedCount = state.context.store.countRows(state.accountRows, "no");
  const counts = `${formatNumber(acceptedCount)} accepted, ${formatNumber(rejectedCount)} rejected`;
  getElement("decision-counts").textContent = counts;
  getElement("save-state").textContent = saveState;
  getElement("open-upload").disabled = acceptedCount === 0;
  getElement("open-upload").title = acceptedCount === 0 ? "Accept a change first" : "";
  state.changesView.renderBulkActions();
}

function createTab([title, rowCount], index) {
  const count = rowCount === null ? [] : [" ", createElement("small", {}, formatNumber(rowCount))];
  const properties = { id: `tab-${index}`, role: "tab", value: title, onclick: () => showTab(title) };
  return createElement("button", properties, title, ...count);
}

function renderAccount() {
  const accountIndex = getElement("account").selectedIndex;
  state.accountRows = state.rows.filter((row) => row.account_index === accountIndex);
  state.changesView = new ChangesView(state.accountRows, state.context);
  sessionStorage.setItem(ACCOUNT_STORAGE_KEY, getAccount().name);
  getElement("account-name").textContent = getAccount().name;
  const tabs = [
    [SUMMARY_TAB, null],
    [CHANGES_TAB, state.accountRows.length],
    ...state.result.sheets.map(({ title, rows }) => [title, rows.length]),
  ];
  getElement("sheet-tabs").replaceChildren(...tabs.map(createTab));
  renderDecisionCounts("");
  const storedTitle = sessionStorage.getItem(TAB_STORAGE_KEY);
  showTab(tabs.some(([title]) => title === storedTitle) ? storedTitle : SUMMARY_TAB);
}

function createPanelContent(title) {
  if (title === SUMMARY_TAB) {
    return createSummaryView(getAccount(), state.accountRows, state.result.notices, state.context);
  }
  if (title === CHANGES_TAB) {
    state.changesView.filterRows();
    return state.changesView.elements;
  }
  return createSheetView(state.result.sheets.find((sheet) => sheet.title === title));
}

function showTab(title) {
  sessionStorage.setItem(TAB_STORAGE_KEY, title);
  for (const tab of getElement("sheet-tabs").children) {
    const isSelected = tab.value === title;
    tab.ariaSelected = isSelected;
    tab.tabIndex = isSelected ? 0 : -1;
    if (isSelected) getElement("panel").setAttribute("aria-labelledby", tab.id);
  }
  getElement("panel").replaceChildren(...createPanelContent(title));
}

function handleTabKey(event) {
  if (!(event.key in TAB_KEY_OFFSETS)) return;
  const tabs = [...getElement("sheet-tabs").children];
  const nextTab = tabs.at((tabs.indexOf(event.target) + TAB_KEY_OFFSETS[event.key]) % tabs.length);
  showTab(nextTab.value);
  nextTab.focus();
}

async function downloadWorkbook() {
  await state.context.store.waitUntilSaved();
  const response = await sendRequest("POST", "/workbook", { revision: state.result.revision });
  saveBlob(await response.blob(), `audit-${new Date().toISOString().split("T")[0]}.xlsx`);
}

async function createUploadFile() {
  await state.context.store.waitUntilSaved();
  const request = { revision: state.result.revision, account_index: getElement("account").selectedIndex };
  await openUploadDialog(request, getAccount().upload_format);
}

async function initializePage() {
  state.options = await fetchJson("GET", "/options");
  const retention = formatCount(state.options.retention_hours, "hour");
  getElement("retention").textContent = `The server deletes your files ${retention} after their last use.`;
  getElement("navigation").hidden = !state.options.has_model;
  getElement("token-form").hidden = true;
  getElement("main").hidden = false;
  renderTargetInput();
  if (!hasAuditId()) return;
  state.status = await fetchJson("GET", "");
  setAuditId(state.status.audit_id);
  renderSettings(JSON.parse(sessionStorage.getItem(SETTINGS_STORAGE_KEY)) ?? state.status.settings);
  await loadOutcome();
}

// Event handlers

getElement("file-input").onchange = (event) => {
  uploadFiles([...event.target.files]);
  event.target.value = ""; // Otherwise choosing the same file again would not be a change.
};
// The whole page takes a drop, because the browser would otherwise replace it with the file.
document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  getElement("drop-zone").classList.add("dragging");
};
document.ondragleave = () => getElement("drop-zone").classList.remove("dragging");
document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  getElement("drop-zone").classList.remove("dragging");
  if (getElement("main").hidden) return;
  if (state.activity) showError("The files were not added, because the page is busy. Drop them again.");
  else uploadFiles([...event.dataTransfer.files]);
};
getElement("target-kind").onchange = () => {
  getElement("target-value").value = "";
  renderTargetInput();
};
getElement("settings").oninput = getElement("settings").onchange = () => {
  sessionStorage.setItem(SETTINGS_STORAGE_KEY, JSON.stringify(readSettings()));
};
getElement("settings").onsubmit = (event) => {
  event.preventDefault();
  runAction("Auditing…", runAudit);
};
getElement("delete").onclick = () => deleteAudit().catch(handleError);
getElement("account").onchange = renderAccount;
getElement("sheet-tabs").onkeydown = handleTabKey;
getElement("download-workbook").onclick = () => runAction("Writing the workbook…", downloadWorkbook);
getElement("open-upload").onclick = () => runAction("Writing the upload file…", createUploadFile);
window.onbeforeunload = (event) => {
  const hasUnsavedDecisions = state.context?.store.isSaving;
  document.activeElement.blur(); // Saves the edit in progress.
  if (hasUnsavedDecisions) event.preventDefault();
};
handleTokenSubmission(() => runAction("Loading…", initializePage));

runAction("Loading…", initializePage);
