// Shows the page that the address names, and keeps it fresh.

import { about, call } from "./api.js";
import { address, empty, h, heading, render } from "./dom.js";
import { job, jobs, workers } from "./jobs.js";
import { cluster, config, configHistory, messageLetters, services, topics } from "./server.js";

const SECTIONS = ["Jobs", "Workers", "Topics", "Services", "Config", "Cluster"];
const PAGES = new Map(Object.entries({
  jobs: { section: "Jobs", show: jobs, everyMs: 1000 },
  job: { section: "Jobs", show: job, everyMs: 1000 },
  workers: { section: "Workers", show: workers, everyMs: 2000 },
  topics: { section: "Topics", show: topics, everyMs: 2000, needsRedis: true },
  "topics/letters": { section: "Topics", show: messageLetters, everyMs: 5000, needsRedis: true },
  services: { section: "Services", show: services, everyMs: 3000, needsRedis: true },
  config: { section: "Config", show: config, everyMs: 5000, needsRedis: true },
  "config/history": { section: "Config", show: configHistory, everyMs: 5000, needsRedis: true },
  cluster: { section: "Cluster", show: cluster, everyMs: 3000, needsRedis: true },
}));

let [latest, timer] = [0, null];

async function contentOf(page, query) {
  if (!about.store) Object.assign(about, await call("about"));
  document.getElementById("store").textContent = `${about.store}${about.writable ? "" : " · read-only"}`;
  if (page.needsRedis && !about.redis) return [heading(page.section), empty("This needs a store on Redis or Valkey.")];
  return page.show(query);
}

async function refresh() {
  clearTimeout(timer);
  const [path, search] = location.hash.replace(/^#\//, "").split("?");
  const [page, mine] = [PAGES.get(path) ?? PAGES.get("jobs"), ++latest];
  const sectionLink = (name) => h("a", { href: address(name.toLowerCase()), "aria-current": name === page.section && "page" }, name);
  render(document.querySelector("header nav"), SECTIONS.map(sectionLink));
  const query = Object.fromEntries(new URLSearchParams(search));
  const content = await contentOf(page, query).catch((error) => [heading(page.section), h("p.summary.bad", { role: "alert" }, error.message)]);
  // The user may have gone elsewhere meanwhile.
  if (mine !== latest) return;
  render(document.querySelector("main"), content);
  document.title = `${document.querySelector("h1").textContent} · Redbrook`;
  if (!document.hidden) timer = setTimeout(refresh, page.everyMs);
}

addEventListener("hashchange", () => refresh().then(() => scrollTo(0, 0)));
addEventListener("refresh", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
