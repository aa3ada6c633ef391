// Calls to the console's API, and the buttons that make them.

import { h, notify } from "./dom.js";

/** What `/api/about` says, once it has. */
export const about = {};

const given = location.hash.match(/^#token=(.+)/);
if (given) {
  sessionStorage.token = given[1];
  history.replaceState(null, "", "#/jobs");
}

let asking;

function askForToken() {
  const dialog = document.getElementById("token");
  asking ??= new Promise((resolve) => {
    dialog.onclose = () => {
      const input = dialog.querySelector("input");
      if (dialog.returnValue) sessionStorage.token = input.value.trim();
      resolve(Boolean(dialog.returnValue));
      [asking, input.value, dialog.returnValue] = [null, "", ""];
    };
    dialog.showModal();
  });
  return asking;
}

/** With a `body`, it is a POST. */
export async function call(path, query = {}, body) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const headers = { authorization: `Bearer ${sessionStorage.token ?? ""}`, "content-type": "application/json" };
  const request = { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body) };
  const reply = await fetch(`api/${path}?${search}`, request).catch(() => {
    throw new Error("The console does not answer.");
  });
  if (reply.status === 401 && (await askForToken())) return call(path, query, body);
  if (reply.ok) return reply.json();
  const isJson = reply.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await reply.json()).error : await reply.text());
}

/** `act` gives what to tell the user. With a `question`, they are asked first. */
export function button(label, act, { question, whyNot } = {}) {
  const title = about.writable ? whyNot : "The console is read-only.";
  const onclick = async () => {
    if (question && !confirm(question)) return;
    notify(`${label}…`, "calm");
    await act().then((outcome) => notify(outcome, "good"), (error) => notify(error.message, "bad"));
    dispatchEvent(new Event("refresh"));
  };
  return h("button", { onclick, title, disabled: Boolean(title) }, label);
}
