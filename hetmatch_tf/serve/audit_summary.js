// The summary of one account: its figures, its charts and its largest changes.

import { createChangeTable } from "./audit_changes.js";
import { createNoticeList, formatCount, formatValue, isNumericKind } from "./audit_table.js";
import { createElement } from "./common.js";

const MAX_REFUSAL_NOTICES = 3;

function createFigure({ label, value, kind, note }) {
  const definitions = [createElement("dd", {}, formatValue(value, kind))];
  if (note) definitions.push(createElement("dd", { className: "note" }, note));
  return createElement("div", {}, createElement("dt", {}, label), ...definitions);
}

/** Creates a bar chart as a list, so that a screen reader reads its labels and values. */
function createChart({ title, bars, is_signed: isSigned }) {
  const maxMagnitude = Math.max(...bars.map(({ value }) => Math.abs(value))) || 1;
  const items = bars.map(({ label, value, kind, note }) => {
    const signClass = value > 0 ? "loss" : "gain";
    const bar = createElement("span", { className: `bar ${isSigned ? signClass : ""}` });
    bar.style.setProperty("--fraction", Math.abs(value) / maxMagnitude);
    const name = createElement("span", {}, createElement("bdi", {}, label), " ", createElement("small", {}, note));
    const amount = `${isSigned && value > 0 ? "+" : ""}${formatValue(value, kind)}`;
    return createElement("li", {}, name, createElement("span", { className: "numeric" }, amount), bar);
  });
  const caption = createElement("figcaption", {}, title);
  return createElement("figure", { className: "chart" }, caption, createElement("ul", {}, ...items));
}

/** Describes the commonest causes for which the platform would refuse a row. */
function listRefusalNotices(rows) {
  const counts = new Map();
  for (const { refused } of rows) if (refused) counts.set(refused, (counts.get(refused) ?? 0) + 1);
  return [...counts]
    .sort((left, right) => right[1] - left[1])
    .slice(0, MAX_REFUSAL_NOTICES)
    .map(([cause, count]) => `${formatCount(count, "change")} cannot be uploaded yet: ${cause}.`);
}

/** Returns the elements of the summary. `rows` are the account's changes. */
export function createSummaryView(account, rows, notices, context) {
  const textFigures = account.figures.filter(({ kind }) => !isNumericKind(kind));
  const numericFigures = account.figures.filter(({ kind }) => isNumericKind(kind));
  const elements = [
    createElement("dl", { className: "facts" }, ...textFigures.map(createFigure)),
    createElement("dl", { className: "figures" }, ...numericFigures.map(createFigure)),
    createElement("div", { className: "charts" }, ...account.charts.map(createChart)),
  ];
  const allNotices = [...listRefusalNotices(rows), ...notices];
  if (allNotices.length > 0) elements.push(createElement("h3", {}, "Notices"), createNoticeList(allNotices));
  if (rows.length > 0) {
    const title = "The changes that matter most";
    const table = createChangeTable(title, context);
    table.setRows(rows.filter((row) => row.is_top_change));
    table.element.classList.add("top-changes");
    elements.push(createElement("h3", {}, title), table.element);
  }
  return elements;
}
