// Building pages. Text only ever becomes text nodes, so nothing that users wrote can turn into markup.

const SVG_TAGS = new Set(["svg", "path"]);

/** `h("p.faint", {title}, ...children)`. The attributes may be left out; false and null children are. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.onclick = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...nodes(rest));
  return node;
}

const nodes = (children) => children.flat(Infinity).filter((child) => child !== false && child != null);

/** Makes `parent` hold `children`, changing only what differs, so that focus, selection and clicks outlast a refresh. */
export function render(parent, children) {
  const [olds, news] = [[...parent.childNodes], nodes([children])];
  for (const old of olds.slice(news.length)) old.remove();
  for (const [index, next] of news.entries()) {
    if (olds[index]) update(olds[index], next);
    else parent.append(next);
  }
}

function update(old, next) {
  if (old.nodeName !== next.nodeName) {
    old.replaceWith(next);
  } else if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== next.data) old.data = next.data;
  } else {
    for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    old.onclick = next.onclick;
    render(old, [...next.childNodes]);
  }
}

const NONE = "–";
export const number = (value) => (value == null ? NONE : Math.round(value).toLocaleString("en"));
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const time = (text) => (text ? new Date(text).toLocaleString("sv") : NONE);
export const badge = (text, tone) => h(`span.badge.${tone}`, text);
export const empty = (...text) => h("p.card.empty", text);
export const heading = (title, ...more) => h("div.row", h("h1", title), more);
export const link = (text, path, query = {}) => h("a", { href: address(path, query) }, text);

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return `#/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/** `columns` maps each title to its cell's function. A title may end in `.number` or `.wide`, which set the column's style. */
export function table(rows, columns) {
  const parts = Object.entries(columns).map(([key, cell]) => [...key.split(/(?=\.)/), ""].slice(0, 2).concat(cell));
  const titles = h("tr", parts.map(([title, style]) => h(`th${style}`, title)));
  const row = (item) => h("tr", parts.map(([, style, cell]) => h(`td${style}`, cell(item) ?? NONE)));
  return h("div.scroll", h("table", h("thead", titles), h("tbody", rows.map(row))));
}

export function diff(text) {
  const tones = { "+": ".good", "-": ".bad", "@": ".faint" };
  return h("pre.record", text.trimEnd().split("\n").map((line) => h(`span.line${tones[line[0]] ?? ""}`, line || " ")));
}

export function pager(page, path, query) {
  const first = query.after && link("First page", path, { ...query, after: null });
  const next = page.next && link("Next page →", path, { ...query, after: page.next });
  return (first || next) && h("div.row", first, h("span.end", next));
}

let noticeTimer;

export function notify(text, tone) {
  const notice = document.getElementById("notice");
  Object.assign(notice, { textContent: text, className: `summary ${tone}`, hidden: false });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), tone === "bad" ? 15000 : 5000);
}
