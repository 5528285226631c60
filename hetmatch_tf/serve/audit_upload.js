// The dialog that creates an upload file and its undo file, and explains the refused rows.

import { fetchJson } from "./audit_client.js";
import { createNoticeList, createSheetView, formatCount, formatMessage } from "./audit_table.js";
import { createElement, getElement, saveBlob } from "./common.js";

function createDownloadButton(label, className, { name, content }) {
  const onclick = () => {
    const bytes = Uint8Array.from(atob(content), (character) => character.charCodeAt(0));
    saveBlob(new Blob([bytes]), name);
  };
  return createElement("button", { className, onclick }, label);
}

function renderUpload({ upload, undo, row_count: rowCount, refused, notices }) {
  const buttons = createElement("div", { className: "downloads" });
  if (upload) buttons.append(createDownloadButton("Download upload file", "primary", upload));
  if (undo) buttons.append(createDownloadButton("Download undo file", "secondary", undo));
  const elements = [buttons, createNoticeList(notices)];

  let status = upload ? `The upload file has ${formatCount(rowCount, "change")}.` : "There is no upload file.";
  if (refused.rows.length > 0) {
    status += ` ${formatCount(refused.rows.length, "accepted row")} cannot be uploaded.`;
    elements.push(createElement("h3", {}, refused.title), ...createSheetView(refused));
  }
  getElement("upload-status").textContent = status;
  getElement("upload-content").replaceChildren(...elements);
}

/** Opens the dialog. `request` has the `revision` and the `account_index`. */
export async function openUploadDialog(request, defaultFormat) {
  const formatSelect = getElement("upload-format");
  const createUpload = async () => {
    getElement("upload-status").textContent = "Checking the accepted rows…";
    getElement("upload-content").replaceChildren();
    getElement("upload-options").disabled = true;
    getElement("account-id-field").hidden = formatSelect.value !== "microsoft";
    const accountId = getElement("account-id-field").hidden ? "" : getElement("account-id").value.trim();
    try {
      const body = { ...request, format: formatSelect.value, account_id: accountId };
      renderUpload(await fetchJson("POST", "/upload", body));
    } catch (error) {
      getElement("upload-status").textContent = formatMessage(error.message);
    } finally {
      getElement("upload-options").disabled = false;
      (getElement("upload-content").querySelector(".primary") ?? formatSelect).focus();
    }
  };
  formatSelect.value = defaultFormat ?? formatSelect.options[0].value;
  getElement("account-id").value = ""; // The last one may belong to another account.
  getElement("upload-options").onchange = createUpload;
  getElement("close-upload").onclick = () => getElement("upload-dialog").close();
  getElement("upload-dialog").showModal();
  await createUpload();
}
