// The table of proposed changes, in which the user accepts, rejects and edits rows.

import { PagedTable, createSearchPredicate, formatCount, formatValue } from "./audit_table.js";
import { DESCENDING, createElement, formatNumber } from "./common.js";

const ALL_ACTIONS = "";
const ACTION_FILTERS = { [ALL_ACTIONS]: "All", add: "Add", negative: "Negatives", bid: "Bids", pause: "Pauses" };
const ACTION_LABELS = { add: "Add", negative: "Negative", bid: "Bid", pause: "Pause" };
const MATCH_TYPES = ["exact", "phrase", "broad"];
const DECISION_FILTERS = {
  "Any decision": () => true,
  Undecided: (decision) => decision.accept === undefined,
  Accepted: (decision) => decision.accept === "yes",
  Rejected: (decision) => decision.accept === "no",
  Edited: (decision) => ["bid", "keyword", "match_type"].some((field) => decision[field] !== undefined),
};
const DEFAULT_SORT = { name: "money_at_stake", direction: DESCENDING };
const MIN_SHOWN_EFFECT = 0.005;
const BID_FRACTION_DIGITS = 2;
// The server's limits.
const MAX_KEYWORD_LENGTH = 200;
const MAX_BID = 1e9;

function describeRow(row) {
  return `${row.action} ${row.keyword} in ${row.ad_name}`;
}

function createDecisionControls(row, store) {
  const checkbox = createElement("input", { type: "checkbox", ariaLabel: `Accept ${describeRow(row)}` });
  const rejectButton = createElement(
    "button",
    { className: "reject", ariaLabel: `Reject ${describeRow(row)}`, title: "Reject, and do not propose again" },
    "✕",
  );
  const renderDecision = () => {
    checkbox.checked = store.getDecision(row).accept === "yes";
    rejectButton.ariaPressed = store.getDecision(row).accept === "no";
  };
  const toggleDecision = (accept) => {
    store.updateRows([row], { accept: store.getDecision(row).accept === accept ? undefined : accept });
    renderDecision();
  };
  checkbox.onchange = () => toggleDecision("yes");
  rejectButton.onclick = () => toggleDecision("no");
  renderDecision();
  return [createElement("div", { className: "decision" }, checkbox, rejectButton)];
}

/** Binds a control to a field of a row. An empty control restores the proposed value. */
function bindEditor(control, row, field, store) {
  const isNumber = control.type === "number";
  const formatInput = (value) => {
    const hasFewDigits = isNumber && value !== null && Number(value.toFixed(BID_FRACTION_DIGITS)) === value;
    return hasFewDigits ? value.toFixed(BID_FRACTION_DIGITS) : (value ?? "");
  };
  const renderValue = () => {
    const isEdited = store.getDecision(row)[field] !== undefined;
    control.value = formatInput(store.getValue(row, field));
    control.classList.toggle("edited", isEdited);
    control.title = isEdited ? `Proposed: ${formatInput(row[field]) || "none"}` : "";
  };
  control.onchange = () => {
    if (!control.reportValidity()) return;
    const text = control.value.trim().replace(/\s+/g, " ");
    const value = isNumber ? Number(text) : text;
    store.updateRows([row], { [field]: text === "" || value === row[field] ? undefined : value });
    renderValue();
  };
  // An invalid value is not saved, so it must not stay on the screen.
  control.onblur = renderValue;
  renderValue();
  return control;
}

function createKeywordContent(row, store) {
  const adName = createElement("div", { className: "note", dir: "auto", title: row.ad_name }, row.ad_name);
  if (!row.is_keyword_editable) return [createElement("bdi", {}, row.keyword), adName];
  // Unlike an input, a text area wraps a long keyword.
  const properties = { rows: 1, maxLength: MAX_KEYWORD_LENGTH, dir: "auto", spellcheck: false };
  const editor = createElement("textarea", { ...properties, ariaLabel: `Keyword of ${describeRow(row)}` });
  editor.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    editor.onchange();
  };
  return [bindEditor(editor, row, "keyword", store), adName];
}

function createMatchTypeContent(row, store) {
  if (!row.is_keyword_editable) return [formatValue(row.match_type, "text")];
  const options = MATCH_TYPES.map((matchType) => new Option(matchType));
  const select = createElement("select", { ariaLabel: `Match type of ${describeRow(row)}` }, ...options);
  return [bindEditor(select, row, "match_type", store)];
}

function createBidContent(row, store) {
  if (!row.is_bid_editable) return [];
  const properties = { type: "number", min: 0.01, max: MAX_BID, step: "any" };
  const input = createElement("input", { ...properties, ariaLabel: `Bid of ${describeRow(row)}` });
  const note = row.current_bid === null ? "" : `now ${formatValue(row.current_bid, "money")}`;
  return [bindEditor(input, row, "bid", store), createElement("div", { className: "note" }, note)];
}

function createActionContent(row) {
  const hasDirection = row.action === "bid" && row.current_bid !== null;
  const label = hasDirection ? `${row.bid > row.current_bid ? "Raise" : "Lower"} bid` : ACTION_LABELS[row.action];
  return [createElement("span", { className: `action action-${row.action}` }, label)];
}

function formatEffect(row) {
  const formatChange = (value) => `${value > 0 ? "+" : ""}${formatNumber(value, 2)}`;
  const changes = [
    ["spend", row.spend_change],
    ["orders", row.conversion_change],
  ].filter(([, value]) => Math.abs(value) >= MIN_SHOWN_EFFECT);
  if (changes.length === 0) return "";
  const period = row.expected_per ? ` per ${row.expected_per}` : "";
  return `Expected${period}: ${changes.map(([name, value]) => `${name} ${formatChange(value)}`).join(", ")}`;
}

function createReasonContent(row) {
  const content = [row.reason ?? "", createElement("div", { className: "note" }, formatEffect(row))];
  if (row.refused) {
    const summary = createElement("summary", {}, "Cannot be uploaded as proposed");
    content.push(createElement("details", { className: "refusal" }, summary, row.refused));
  }
  return content;
}

function listColumns({ store, columnKinds }) {
  const defineEditable = (name, label, kind, createContent) => ({
    name,
    label,
    kind,
    getValue: (row) => store.getValue(row, name) ?? null,
    createContent: (row) => createContent(row, store),
  });
  const defineMetric = (name, label, tooltip) => ({ name, label, tooltip, kind: columnKinds[name] });
  return [
    defineEditable("accept", "Accept", "text", createDecisionControls),
    { name: "action", label: "Change", kind: "text", createContent: createActionContent },
    defineEditable("keyword", "Keyword", "text", createKeywordContent),
    defineEditable("match_type", "Match", "text", createMatchTypeContent),
    defineEditable("bid", "Bid", "money", createBidContent),
    defineMetric("money_at_stake", "At stake", "The money that the change concerns, over the reports' period"),
    defineMetric("clicks", "Clicks"),
    defineMetric("cost", "Spend"),
    defineMetric("conversions", "Orders"),
    { name: "reason", label: "Reason", kind: "text", createContent: createReasonContent },
  ];
}

/** `context` has the `store` of decisions, and `columnKinds`, the kind of each column by name. */
export function createChangeTable(label, context) {
  const table = new PagedTable(label, listColumns(context), DEFAULT_SORT);
  table.element.classList.add("changes");
  return table;
}

/** The filters, the bulk actions and the table of one account's changes. */
export class ChangesView {
  #rows;
  #store;
  #table;
  #filteredRows = [];
  #action = ALL_ACTIONS;
  #actionButtons;
  #search = createElement("input", { type: "search", placeholder: "Search", ariaLabel: "Search changes" });
  #decisionFilter = createElement("select", { ariaLabel: "Filter by decision" });
  #acceptButton = this.#createBulkButton(() => this.#decideUndecidedRows("yes"));
  #rejectButton = this.#createBulkButton(() => this.#decideUndecidedRows("no"));
  #resetButton = this.#createBulkButton(() => this.#resetRows(), "Reset");

  constructor(rows, context) {
    this.#rows = rows;
    this.#store = context.store;
    this.#table = createChangeTable("Changes", context);
    this.#actionButtons = Object.keys(ACTION_FILTERS).map((action) => this.#createActionButton(action));
    this.#decisionFilter.append(...Object.keys(DECISION_FILTERS).map((label) => new Option(label)));
    this.#search.oninput = this.#decisionFilter.onchange = () => this.filterRows();

    const actions = createElement("div", { className: "tabs", role: "group", ariaLabel: "Filter by change" });
    actions.append(...this.#actionButtons);
    const bulkActions = createElement(
      "div",
      { className: "bulk-actions", role: "group", ariaLabel: "All rows that match the filters" },
      this.#acceptButton,
      this.#rejectButton,
      this.#resetButton,
    );
    const controls = [actions, this.#search, this.#decisionFilter, bulkActions];
    this.elements = [createElement("div", { className: "filters" }, ...controls), this.#table.element];
  }

  /** Applies the filters. A later decision does not hide its row, so that the user can undo it. */
  filterRows() {
    const isMatch = createSearchPredicate(this.#search.value);
    const hasDecision = DECISION_FILTERS[this.#decisionFilter.value];
    this.#filteredRows = this.#rows.filter(
      (row) =>
        [ALL_ACTIONS, row.action].includes(this.#action) &&
        hasDecision(this.#store.getDecision(row)) &&
        isMatch([this.#store.getValue(row, "keyword"), row.ad_name, row.reason]),
    );
    for (const button of this.#actionButtons) button.ariaPressed = button.value === this.#action;
    this.#table.setRows(this.#filteredRows);
    this.renderBulkActions();
  }

  renderBulkActions() {
    const undecidedCount = this.#store.countRows(this.#filteredRows, undefined);
    this.#acceptButton.textContent = `Accept ${formatNumber(undecidedCount)} undecided`;
    this.#rejectButton.textContent = `Reject ${formatNumber(undecidedCount)}`;
    this.#acceptButton.disabled = this.#rejectButton.disabled = undecidedCount === 0;
  }

  #createActionButton(action) {
    const rowCount = this.#rows.filter((row) => [ALL_ACTIONS, row.action].includes(action)).length;
    const onclick = () => {
      this.#action = action;
      this.filterRows();
    };
    return createElement("button", { value: action, onclick }, `${ACTION_FILTERS[action]} ${formatNumber(rowCount)}`);
  }

  #createBulkButton(onclick, label = "") {
    return createElement("button", { className: "secondary", onclick }, label);
  }

  #decideUndecidedRows(accept) {
    const rows = this.#filteredRows.filter((row) => DECISION_FILTERS.Undecided(this.#store.getDecision(row)));
    this.#store.updateRows(rows, { accept });
    this.#table.renderPage();
  }

  #resetRows() {
    const rows = this.#filteredRows;
    if (rows.length === 0 || !confirm(`Clear the decisions and edits of ${formatCount(rows.length, "row")}?`)) return;
    this.#store.updateRows(rows, { accept: undefined, bid: undefined, keyword: undefined, match_type: undefined });
    this.#table.renderPage();
  }
}
