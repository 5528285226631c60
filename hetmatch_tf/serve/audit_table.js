// A sortable table that has only one page of its rows in the DOM, so that its size does not slow the page.

import { ASCENDING, DESCENDING, MISSING_VALUE_TEXT, createElement, formatNumber } from "./common.js";

const ROWS_PER_PAGE = 50;
const PERCENT_FACTOR = 100;
const FRACTION_DIGITS = { count: 0, decimal: 2, money: 2 };
const LONG_TEXT_LENGTH = 30;
const FLAG_PATTERN = /(?<![\w-])--([a-z_]+)/g;
const FLAG_LABELS = {
  max_cpa: "Cost per order",
  max_acos: "ACoS",
  min_roas: "ROAS",
  brand: "Your brand names",
  rival_brands: "Rival brand names",
  since: "First day",
  until: "Last day",
  date_order: "Date order",
  decimal: "Decimal mark",
  encoding: "Encoding",
  columns: "Columns",
  account_id: "Account ID",
};
const TEXT_COLLATOR = new Intl.Collator(undefined, { numeric: true });

export function isNumericKind(kind) {
  return kind === "percent" || kind in FRACTION_DIGITS;
}

/** Formats a value of one of the server's column kinds. */
export function formatValue(value, kind) {
  if (value === null) return MISSING_VALUE_TEXT;
  if (kind === "percent") return `${formatNumber(value * PERCENT_FACTOR, 1)}%`;
  return isNumericKind(kind) ? formatNumber(value, FRACTION_DIGITS[kind]) : String(value);
}

export function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Replaces the command's flags in a message from the server with the labels of the page's controls. */
export function formatMessage(message) {
  return message.replace(FLAG_PATTERN, (flag, name) => (name in FLAG_LABELS ? `“${FLAG_LABELS[name]}”` : flag));
}

/** Creates a list of the server's notices. */
export function createNoticeList(notices) {
  const items = notices.map((notice) => createElement("li", {}, formatMessage(notice)));
  return createElement("ul", { className: "notices" }, ...items);
}

/** Converts the rows of one of the server's tables to objects. */
export function convertRows({ columns, rows }) {
  return rows.map((values) => Object.fromEntries(columns.map(({ name }, index) => [name, values[index]])));
}

/** Returns a predicate that tests whether a list of values contains every word of `query`. */
export function createSearchPredicate(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (values) => {
    const text = words.length > 0 ? values.join(" ").toLowerCase() : "";
    return words.every((word) => text.includes(word));
  };
}

/**
 * A column has `name`, `label` and `kind`. It may have `getValue(row)`, which sorts it, and
 * `createContent(row)`, which returns its cell's children.
 */
export class PagedTable {
  #columns;
  #sort;
  #rows = [];
  #pageIndex = 0;
  #headerCells;
  #body = createElement("tbody", {});
  #rangeLabel = createElement("span", { className: "note", role: "status" });
  #previousButton = this.#createPageButton("Previous", -1);
  #nextButton = this.#createPageButton("Next", 1);

  /** `sort` is the initial `{ name, direction }`. Without it, the rows keep their order. */
  constructor(label, columns, sort = null) {
    this.#columns = columns;
    this.#sort = sort;
    this.#headerCells = columns.map((column) => this.#createHeaderCell(column));
    const head = createElement("thead", {}, createElement("tr", {}, ...this.#headerCells));
    const table = createElement("table", { ariaLabel: label }, head, this.#body);
    const container = createElement("div", { className: "table-container" }, table);
    const pager = createElement("div", { className: "pager" });
    pager.append(this.#rangeLabel, this.#previousButton, this.#nextButton);
    this.element = createElement("div", { className: "paged-table" }, container, pager);
  }

  /** Shows the first page of `rows`. */
  setRows(rows) {
    this.#rows = this.#sort ? this.#sortRows(rows) : rows;
    this.#pageIndex = 0;
    this.renderPage();
  }

  renderPage() {
    const start = this.#pageIndex * ROWS_PER_PAGE;
    const end = Math.min(start + ROWS_PER_PAGE, this.#rows.length);
    this.#body.replaceChildren(...this.#rows.slice(start, end).map((row) => this.#createRow(row)));
    const range = `Rows ${formatNumber(start + 1)}–${formatNumber(end)} of ${formatNumber(this.#rows.length)}`;
    this.#rangeLabel.textContent = this.#rows.length > 0 ? range : "No rows.";
    this.#previousButton.disabled = start === 0;
    this.#nextButton.disabled = end === this.#rows.length;
    this.#previousButton.hidden = this.#nextButton.hidden = this.#rows.length <= ROWS_PER_PAGE;
    const direction = this.#sort?.direction === ASCENDING ? "ascending" : "descending";
    this.#columns.forEach((column, index) => {
      this.#headerCells[index].ariaSort = column.name === this.#sort?.name ? direction : null;
    });
  }

  /** Nulls are last in both directions, and ties keep their order. */
  #sortRows(rows) {
    const { name, direction } = this.#sort;
    const column = this.#columns.find((candidate) => candidate.name === name);
    const compareValues = isNumericKind(column.kind) ? (left, right) => left - right : TEXT_COLLATOR.compare;
    const entries = rows.map((row) => ({ row, value: column.getValue ? column.getValue(row) : row[name] }));
    entries.sort((left, right) => {
      if (left.value === null || right.value === null) return (left.value === null) - (right.value === null);
      return direction * compareValues(left.value, right.value);
    });
    return entries.map(({ row }) => row);
  }

  #createHeaderCell(column) {
    const sortByColumn = () => {
      const initialDirection = isNumericKind(column.kind) ? DESCENDING : ASCENDING;
      const direction = this.#sort?.name === column.name ? -this.#sort.direction : initialDirection;
      this.#sort = { name: column.name, direction };
      this.setRows(this.#rows);
    };
    const button = createElement("button", { onclick: sortByColumn, title: column.tooltip ?? "" }, column.label);
    return createElement("th", { scope: "col", className: getCellClass(column) }, button);
  }

  #createRow(row) {
    const cells = this.#columns.map((column) => {
      const content = column.createContent?.(row) ?? [formatValue(row[column.name], column.kind)];
      const cell = createElement("td", { className: getCellClass(column) }, ...content);
      cell.dataset.label = column.label;
      cell.classList.toggle("long-text", row[column.name]?.length > LONG_TEXT_LENGTH);
      return cell;
    });
    return createElement("tr", {}, ...cells);
  }

  #createPageButton(label, pageOffset) {
    const turnPage = () => {
      this.#pageIndex += pageOffset;
      this.renderPage();
      this.element.scrollIntoView();
      this.element.querySelector("tbody input, th button").focus({ preventScroll: true });
    };
    return createElement("button", { className: "secondary", onclick: turnPage }, label);
  }
}

function getCellClass(column) {
  return `column-${column.name}${isNumericKind(column.kind) ? " numeric" : ""}`;
}

/** Creates a read-only, searchable view of one of the server's tables. */
export function createSheetView(sheet) {
  const rows = convertRows(sheet);
  const description = createElement("p", {}, sheet.description);
  if (rows.length === 0) return [description, createElement("p", { className: "empty" }, "None were found.")];

  const columns = sheet.columns.filter(({ name }) => rows.some((row) => row[name] !== null));
  const table = new PagedTable(sheet.title, columns);
  const search = createElement("input", { type: "search", placeholder: "Search", ariaLabel: `Search ${sheet.title}` });
  search.oninput = () => {
    const isMatch = createSearchPredicate(search.value);
    table.setRows(rows.filter((row) => isMatch(Object.values(row))));
  };
  table.setRows(rows);
  return [createElement("div", { className: "button-row" }, description, search), table.element];
}
