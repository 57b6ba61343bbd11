// Making elements. Text from results enters the page only as text nodes and attribute values, never as markup.

/**
 * @template {Element} T
 * @param {T} node
 * @param {Record<string, string | number | boolean | undefined>} attributes Those that are false are left out.
 * @param {Content} content
 */
function filled(node, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) node.setAttribute(name, String(value));
  }
  append(node, content);
  return node;
}

/** @param {Element} node @param {Content} content */
function append(node, content) {
  if (Array.isArray(content)) {
    for (const part of content) append(node, part);
  } else if (content) {
    node.append(typeof content === "number" ? String(content) : content);
  }
}

/** @param {Element} node @param {Content} content */
export function replaceContent(node, content) {
  node.replaceChildren();
  append(node, content);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Parameters<typeof filled>[1]} attributes
 * @param {Content[]} content
 */
export function el(tag, attributes = {}, ...content) {
  return filled(document.createElement(tag), attributes, content);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Parameters<typeof filled>[1]} attributes
 * @param {Content[]} content
 */
export function svg(tag, attributes = {}, ...content) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);
}

/** @param {Content[]} content */
export const soft = (...content) => el("p", { class: "soft" }, content);

/** @param {Content[]} content */
export const notice = (...content) => el("p", { class: "notice", role: "status" }, content);

/** @param {Content[]} parts Returns those that are not empty, with a dot between each two. */
export const dotted = (parts) => parts.filter(Boolean).map((part, at) => [at > 0 && " · ", part]);

/** Returns a table that scrolls sideways, within a box that the keyboard can reach. @param {Content[]} parts */
export function scrollingTable(...parts) {
  const node = el("table", {}, parts);
  node.style.setProperty("--columns", String(node.rows[0].cells.length));
  return el("div", { class: "scroll", tabindex: 0 }, node);
}

/** @param {Content[]} headings @param {Content[][]} rows The first item of each is its heading. */
export function table(headings, rows) {
  const head = headings.map((heading) => el("th", { scope: "col" }, heading));
  const body = rows.map(([first, ...rest]) => {
    const data = rest.map((content) => el("td", {}, content));
    return el("tr", {}, el("th", { scope: "row" }, first), data);
  });
  return scrollingTable(el("thead", {}, el("tr", {}, head)), el("tbody", {}, body));
}

/** Returns a table whose rows become blocks on a phone, with a heading before each value. @param {Content[]} headings @param {Content[][]} rows */
export function stackingTable(headings, rows) {
  const node = table(headings, rows);
  node.classList.add("stacking");
  const texts = [...node.querySelectorAll("thead th")].map((th) => [...th.childNodes].map((part) => part.textContent));
  for (const cell of node.querySelectorAll("td")) cell.dataset.heading = texts[cell.cellIndex].join(" ");
  return node;
}

/** @param {Content[]} items */
export function list(items) {
  const entries = items.map((item) => el("li", {}, item));
  return el("ul", {}, entries);
}

/** @param {Content} title @param {() => Content} makeContent It is called when the reader first unfolds it. */
export function folded(title, makeContent) {
  const details = el("details", {}, el("summary", {}, title));
  details.addEventListener("toggle", () => append(details, makeContent()), { once: true });
  return details;
}

/** @param {[string, string][]} commands What each is for, and the command. */
export function commandList(commands) {
  return commands.map(([purpose, command]) =>
    el("div", { class: "command" }, el("span", { class: "soft" }, `${purpose}:`), el("code", {}, command)),
  );
}

/**
 * Fills the node once it is about to scroll into view.
 * @param {HTMLElement} node
 * @param {() => Promise<Content>} makeContent
 */
export function fillWhenNear(node, makeContent) {
  const observer = new IntersectionObserver(
    async (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      replaceContent(node, await makeContent());
    },
    { rootMargin: "200% 0px" },
  );
  observer.observe(node);
  return node;
}
