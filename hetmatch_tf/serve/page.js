// The keyword suggestion page. Text from the logs enters the DOM only as text nodes, never as HTML.

import {
  ASCENDING,
  DESCENDING,
  HTTP_UNAUTHORIZED,
  MISSING_VALUE_TEXT,
  createElement,
  fetchWithToken,
  formatNumber,
  getElement,
  handleTokenSubmission,
  saveBlob,
  showError,
  showTokenForm,
} from "./common.js";

const TOP_K_OPTIONS = [20, 50, 100, 500];
const SEARCH_LIMIT = 50;
const SEARCH_DEBOUNCE_MS = 150;
const MIN_SHOWN_FORECAST = 0.01;
const MAX_SHOWN_VARIANTS = 3;
const DECISION_BADGES = {
  accepted: { label: "Accepted", tooltip: "Recorded as adopted" },
  rejected: { label: "Rejected", tooltip: "It will not be suggested for this ad again. Accept it to undo this" },
};
// A business rule can rank a keyword above one with a higher score.
const DEFAULT_SORT = { field: "rank", direction: ASCENDING };

// A column with `formatNumeric` is numeric. A column that is null in every row is hidden.
const COLUMNS = [
  { field: "keyword", label: "Keyword" },
  {
    field: "score",
    label: "Score",
    tooltip: "The model's estimate of how well the keyword fits this ad",
    formatNumeric: (row) => formatNumber(row.score, 3),
  },
  {
    field: "expected_clicks",
    label: "Click forecast",
    tooltip: "The clicks that the model predicts for this ad. They are not logged clicks",
    formatNumeric: formatForecast,
  },
  {
    field: "searches",
    label: "Searches",
    tooltip: "Search volume of all the row's spellings, from the keywords table",
    formatNumeric: (row) => formatNumber(row.searches),
  },
  {
    field: "competition",
    label: "Bidders",
    tooltip: "Advertisers that bid on this spelling",
    formatNumeric: (row) => formatNumber(row.competition),
  },
  { field: "bid_low", label: "Bid range", tooltip: "The usual bids on this spelling", formatNumeric: formatBidRange },
  { field: "reason", label: "Reason" },
];

const state = {
  model: null, // The response of /v1/model.
  ad: null, // The selected known ad, or the fields of the new ad.
  answer: null, // The `ad_id`, `request_id` and `version` of the displayed list, if it can take feedback.
  decisions: new Map(), // The stored action on each keyword of the displayed ad.
  suggestions: [],
  selectedKeywords: new Set(),
  sort: DEFAULT_SORT,
};

// Formatting

function formatForecast(row) {
  if (row.expected_clicks === null) return MISSING_VALUE_TEXT;
  if (row.expected_clicks < MIN_SHOWN_FORECAST) return `<${MIN_SHOWN_FORECAST}`;
  return `~${formatNumber(row.expected_clicks, 2)}`;
}

function formatBidRange(row) {
  if (row.bid_low === null) return MISSING_VALUE_TEXT;
  return `${formatNumber(row.bid_low, 2)}–${formatNumber(row.bid_high, 2)}`;
}

function formatAdDetails(ad) {
  return [ad.ad_id ?? "New ad", ad.category].filter(Boolean).join(" · ");
}

function formatMatchCount(shownCount, totalCount) {
  if (totalCount === 0) return "No ad matches.";
  const count = shownCount < totalCount ? `${shownCount} of ${formatNumber(totalCount)}` : totalCount;
  return `${count} ${totalCount === 1 ? "ad" : "ads"}`;
}

// Requests

/** Sends a POST request if `body` is given, and otherwise a GET request. Throws on an error status. */
async function sendRequest(path, signal, body) {
  const headers = { "Content-Type": "application/json" };
  try {
    return await fetchWithToken(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  } catch (error) {
    if (error.status === HTTP_UNAUTHORIZED) requestToken();
    throw error;
  }
}

async function fetchJson(path, signal, body) {
  const response = await sendRequest(path, signal, body);
  return response.json();
}

/**
 * Wraps `callback(signal)` so that its errors are displayed. Each call aborts the previous call, so that a
 * late response cannot overwrite a newer one.
 */
function createAbortableAction(callback) {
  let controller;
  return async () => {
    controller?.abort();
    controller = new AbortController();
    const { signal } = controller;
    getElement("error").hidden = true;
    try {
      await callback(signal);
    } catch (error) {
      if (!signal.aborted) showError(error.message);
    }
  };
}

async function loadModelMetadata(signal) {
  const model = await fetchJson("v1/model", signal);
  state.model = model;
  getElement("model").textContent = `Model version ${model.version} · ${formatNumber(model.ads)} ads`;
  const options = model.categories.map((category) => createElement("option", { value: category }));
  getElement("categories").replaceChildren(...options);
  getElement("category-field").hidden = model.categories.length < 2;
}

const initializePage = createAbortableAction(async (signal) => {
  await loadModelMetadata(signal);
  const topKValues = [...new Set([...TOP_K_OPTIONS, state.model.top_k])].sort((left, right) => left - right);
  getElement("top-k").replaceChildren(...topKValues.map((value) => new Option(value, value)));
  getElement("top-k").value = state.model.top_k;
  getElement("exclude").value = state.model.exclude;
  getElement("token-form").hidden = true;
  getElement("main").hidden = false;
  await searchAds();
});

const searchAds = createAbortableAction(async (signal) => {
  const parameters = new URLSearchParams({ q: getElement("search").value, limit: SEARCH_LIMIT });
  const { ads, total } = await fetchJson(`v1/ads?${parameters}`, signal);
  getElement("match-count").textContent = formatMatchCount(ads.length, total);
  getElement("ads").replaceChildren(...ads.map(createAdListItem));
  highlightSelectedAd();
});

const loadSuggestions = createAbortableAction(async (signal) => {
  const request = { ...state.ad, top_k: Number(getElement("top-k").value), exclude: getElement("exclude").value };
  getElement("results").ariaBusy = true;
  try {
    const response = await fetchJson("v1/suggest", signal, request);
    if (response.version !== state.model.version) await loadModelMetadata(signal);
    const { known, request_id, version } = response;
    if (request.ad_id !== state.answer?.ad_id) state.decisions = new Map();
    state.answer = known && state.model.takes_feedback ? { ad_id: request.ad_id, request_id, version } : null;
    state.suggestions = response.suggestions;
    renderSuggestions(response);
  } catch (error) {
    // Otherwise the previous ad's keywords would appear to belong to this ad.
    if (!signal.aborted) setSuggestionsVisible(false);
    throw error;
  } finally {
    if (!signal.aborted) getElement("results").ariaBusy = false;
  }
});

const downloadCsv = createAbortableAction(async (signal) => {
  const response = await sendRequest("v1/csv", signal, { suggestions: getSelectedSuggestions() });
  saveBlob(await response.blob(), "keywords.csv");
});

/** Stores `action` for the selected keywords. It is never aborted, so that every failure is displayed. */
async function submitFeedback(action) {
  const { answer, decisions, selectedKeywords } = state;
  const keywords = getSelectedSuggestions().map((row) => row.keyword);
  getElement("error").hidden = true;
  try {
    await sendRequest("v1/feedback", undefined, { ...answer, [action]: keywords });
  } catch (error) {
    showError(error.message);
    return;
  }
  for (const keyword of keywords) {
    decisions.set(keyword, action);
    selectedKeywords.delete(keyword);
  }
  renderTable();
}

function requestToken() {
  // The next token may belong to another advertiser.
  state.ad = null;
  state.answer = null;
  state.decisions = new Map();
  state.suggestions = [];
  for (const id of ["model", "ads", "rows", "ad-title", "ad-details", "notice"]) {
    getElement(id).replaceChildren();
  }
  setSuggestionsVisible(false);
  showTokenForm();
}

// Ad selection

function createAdListItem(ad) {
  const title = createElement("span", { dir: "auto" }, ad.title || ad.ad_id);
  const details = createElement("span", { className: "note" }, formatAdDetails(ad));
  const button = createElement("button", { value: ad.ad_id, onclick: () => selectAd(ad) }, title, details);
  return createElement("li", {}, button);
}

function highlightSelectedAd() {
  for (const button of getElement("ads").querySelectorAll("button")) {
    button.ariaCurrent = button.value === state.ad?.ad_id;
  }
}

function selectAd(ad) {
  state.ad = ad;
  state.selectedKeywords = new Set();
  state.sort = DEFAULT_SORT;
  highlightSelectedAd();
  loadSuggestions();
}

function showTab(activePanelId) {
  for (const panelId of ["known-ad", "new-ad"]) {
    getElement(panelId).hidden = panelId !== activePanelId;
    getElement(`${panelId}-tab`).ariaPressed = panelId === activePanelId;
  }
  getElement(activePanelId).querySelector("input").focus();
}

// The suggestion table

function getSelectedSuggestions() {
  return state.suggestions.filter((row) => state.selectedKeywords.has(row.keyword));
}

function isNumericColumn(column) {
  return "formatNumeric" in column;
}

function getColumnClass(column) {
  return isNumericColumn(column) ? "numeric" : column.field;
}

function hasValues(field) {
  return state.suggestions.some((row) => row[field] !== null);
}

function setSuggestionsVisible(isVisible) {
  getElement("suggestions").hidden = !isVisible;
  getElement("placeholder").hidden = isVisible;
}

function formatFootnote() {
  const sentences = [];
  if (hasValues("expected_clicks")) {
    const period = state.model.click_period;
    sentences.push(`The click forecast is a prediction for this ad over ${period}, not a count from the logs.`);
  }
  if (state.suggestions.some((row) => row.variants.length > 0)) {
    sentences.push("Forecasts and searches include a row's other spellings.");
  }
  return sentences.join(" ");
}

/** Describes the selected ad. The category that was searched is named if it is not the ad's own. */
function formatAnswerDetails(category) {
  const details = formatAdDetails(state.ad);
  const isOwnCategory = category === state.ad.category?.toLowerCase();
  return category && !isOwnCategory ? `${details} · Keywords from ${category}` : details;
}

function renderSuggestions({ known, category, notice }) {
  getElement("ad-title").textContent = state.ad.title || state.ad.ad_id;
  getElement("ad-details").textContent = formatAnswerDetails(category);
  getElement("exclude-field").hidden = !known;
  getElement("feedback-buttons").hidden = !state.answer;
  getElement("notice").textContent = notice;
  getElement("notice").hidden = !notice;
  getElement("footnote").textContent = formatFootnote();
  getElement("table").hidden = state.suggestions.length === 0;
  setSuggestionsVisible(true);
  renderTable();
}

/** Orders rows by the sort column. Nulls are last in both directions, and ties are ordered by rank. */
function compareRows(leftRow, rightRow) {
  const left = leftRow[state.sort.field];
  const right = rightRow[state.sort.field];
  if (left === right) return leftRow.rank - rightRow.rank;
  if (left === null) return 1;
  if (right === null) return -1;
  return left > right ? state.sort.direction : -state.sort.direction;
}

function renderTable() {
  state.suggestions.sort(compareRows);
  const columns = COLUMNS.filter((column) => hasValues(column.field));
  const headerRow = getElement("header-row");
  const selectAllCell = headerRow.firstElementChild;
  headerRow.replaceChildren(selectAllCell, ...columns.map(createHeaderCell));
  getElement("rows").replaceChildren(...state.suggestions.map((row) => createTableRow(row, columns)));
  renderSelection();
}

/** Sorts by a column, or reverses the direction if the table is already sorted by it. */
function sortByColumn(column) {
  const initialDirection = isNumericColumn(column) ? DESCENDING : ASCENDING;
  const direction = state.sort.field === column.field ? -state.sort.direction : initialDirection;
  state.sort = { field: column.field, direction };
  renderTable();
  getElement(`sort-${column.field}`).focus(); // Rendering replaced the button that had the focus.
}

function createHeaderCell(column) {
  const button = createElement(
    "button",
    { id: `sort-${column.field}`, title: column.tooltip ?? "", onclick: () => sortByColumn(column) },
    column.label,
  );
  const cell = createElement("th", { className: getColumnClass(column), scope: "col" }, button);
  if (state.sort.field === column.field) {
    cell.ariaSort = state.sort.direction === ASCENDING ? "ascending" : "descending";
  }
  return cell;
}

function createBadge(label, className, tooltip) {
  return createElement("span", { className: `badge ${className}`, title: tooltip }, label);
}

function createVariantList(variants) {
  const text = `Also: ${variants.slice(0, MAX_SHOWN_VARIANTS).join(", ")}`;
  const otherVariants = variants.slice(MAX_SHOWN_VARIANTS);
  if (otherVariants.length === 0) return createElement("div", { className: "variants" }, text);
  const summary = createElement("summary", {}, `${text} and ${otherVariants.length} more`);
  // Expanding the list must not select the row.
  const onclick = (event) => event.stopPropagation();
  return createElement("details", { className: "variants", onclick }, summary, otherVariants.join(", "));
}

function createKeywordContent(row) {
  const content = [createElement("bdi", {}, row.keyword)];
  if (row.source === "composed") {
    content.push(createBadge("Composed", "composed", "Built from the ad's own words, not taken from the logs"));
  }
  if (row.rival_brand) {
    content.push(createBadge("Rival brand", "rival", "Has the name of a brand that is not this ad's"));
  }
  const action = state.decisions.get(row.keyword);
  if (action) content.push(createBadge(DECISION_BADGES[action].label, action, DECISION_BADGES[action].tooltip));
  if (row.variants.length > 0) content.push(createVariantList(row.variants));
  return content;
}

function createCellContent(row, column) {
  if (column.field === "keyword") return createKeywordContent(row);
  return [isNumericColumn(column) ? column.formatNumeric(row) : row[column.field]];
}

function createTableRow(row, columns) {
  const checkbox = createElement("input", { type: "checkbox", ariaLabel: row.keyword, value: row.keyword });
  const cells = columns.map((column) =>
    createElement("td", { className: getColumnClass(column) }, ...createCellContent(row, column)),
  );
  const handleClick = (event) => {
    const isSelectingText = event.target !== checkbox && !getSelection().isCollapsed;
    if (!isSelectingText) toggleKeyword(row.keyword);
  };
  return createElement("tr", { onclick: handleClick }, createElement("td", {}, checkbox), ...cells);
}

function toggleKeyword(keyword) {
  if (state.selectedKeywords.has(keyword)) {
    state.selectedKeywords.delete(keyword);
  } else {
    state.selectedKeywords.add(keyword);
  }
  renderSelection();
}

function renderSelection() {
  for (const checkbox of getElement("rows").querySelectorAll("input")) {
    checkbox.checked = state.selectedKeywords.has(checkbox.value);
  }
  const selectedCount = getSelectedSuggestions().length;
  const totalCount = state.suggestions.length;
  getElement("select-all").checked = selectedCount === totalCount;
  getElement("select-all").indeterminate = selectedCount > 0 && selectedCount < totalCount;
  getElement("selection-count").textContent = `${selectedCount} of ${totalCount} selected`;
  for (const id of ["accept", "reject", "download"]) getElement(id).disabled = selectedCount === 0;
}

// Event handlers

let searchTimeoutId;
getElement("search").oninput = () => {
  clearTimeout(searchTimeoutId);
  searchTimeoutId = setTimeout(searchAds, SEARCH_DEBOUNCE_MS);
};
getElement("known-ad-tab").onclick = () => showTab("known-ad");
getElement("new-ad-tab").onclick = () => showTab("new-ad");
getElement("top-k").onchange = loadSuggestions;
getElement("exclude").onchange = loadSuggestions;
getElement("accept").onclick = () => submitFeedback("accepted");
getElement("reject").onclick = () => submitFeedback("rejected");
getElement("download").onclick = downloadCsv;
getElement("select-all").onchange = (event) => {
  const rows = event.target.checked ? state.suggestions : [];
  state.selectedKeywords = new Set(rows.map((row) => row.keyword));
  renderSelection();
};
getElement("new-ad").onsubmit = (event) => {
  event.preventDefault();
  selectAd({
    title: getElement("title").value,
    category: getElement("category").value,
    brand: getElement("brand").value,
    description: getElement("description").value,
  });
};
handleTokenSubmission(initializePage);

initializePage();
