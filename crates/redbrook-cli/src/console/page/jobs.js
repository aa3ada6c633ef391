// The pages of jobs and workers.

import { button, call } from "./api.js";
import { chart, sample, spark } from "./charts.js";
import { address, badge, diff, empty, h, heading, link, number, pager, plural, table, time } from "./dom.js";

const TONES = { running: "good", stalled: "bad", failing: "bad", changing: "calm", paused: "warn", stopped: "plain", finished: "plain" };
const stateBadge = (job) => badge(job.state, TONES[job.state] ?? "plain");
const rate = (perSecond) => (perSecond == null ? null : `${number(perSecond)}/s`);
const lagValue = (lag) => lag?.records ?? lag?.bytes ?? lag?.seconds;

function lagText(lag) {
  if (lag?.records != null) return number(lag.records);
  if (lag?.bytes != null) return `${number(lag.bytes / 1024)} KiB`;
  return lag?.seconds == null ? null : `${lag.seconds.toFixed(1)} s`;
}

const rates = (job) => sample(`rate ${job.name}`, job.per_second);
const lags = (job) => sample(`lag ${job.name}`, lagValue(job.lag));

export async function jobs() {
  const all = await call("jobs");
  all.forEach(lags);
  if (!all.length) return [heading("Jobs"), empty("No jobs yet. Add one with ", h("code", "redbrook job submit JOB.yaml"), ".")];
  const isUnwell = (job) => Number(TONES[job.state] === "bad");
  const columns = {
    Job: (job) => link(job.name, "job", { name: job.name }),
    State: stateBadge,
    "Version.number": (job) => job.version,
    "Rate.number": (job) => rate(job.per_second),
    Trend: (job) => spark(rates(job), "Rate"),
    "Lag.number": (job) => lagText(job.lag),
    "Dead letters.number": (job) => number(job.dead_letters),
    "Summary.wide": (job) => h("span.faint", job.summary),
  };
  const unwellFirst = all.toSorted((a, b) => isUnwell(b) - isUnwell(a));
  return [heading("Jobs", h("span.faint", all.length)), h("section.card", table(unwellFirst, columns))];
}

const TABS = { overview: ["Overview", overview], output: ["Output", output], letters: ["Dead letters", letters], versions: ["Versions", versions], audit: ["Audit", audit] };

export async function job(query) {
  const [path, tab] = [`jobs/${encodeURIComponent(query.name)}`, Object.hasOwn(TABS, query.tab) ? query.tab : "overview"];
  const found = await call(path);
  const act = (label, action, done, question) => button(label, () => call(`${path}/${action}`, {}, {}).then(() => `${found.name} ${done}.`), { question });
  const isHeld = ["paused", "stopped"].includes(found.state);
  const actions = found.version != null && [
    isHeld ? act("Resume", "resume", "goes on") : act("Pause", "pause", "is paused"),
    found.state !== "stopped" && act("Stop", "stop", "is stopped", `Stop ${found.name}? Its state is kept.`),
  ];
  const tabLink = ([key, [title]]) => h("a", { href: address("job", { name: found.name, tab: key }), "aria-current": key === tab && "page" }, title);
  const isSlowed = found.state === "running" && found.holdup.kind !== "nothing";
  return [
    heading(found.name, stateBadge(found), h("span.faint", found.version ? `version ${found.version}` : "not submitted"), h("div.row.end", actions)),
    h(`p.summary.${isSlowed ? "warn" : (TONES[found.state] ?? "plain")}`, found.summary),
    h("nav", { "aria-label": "Views" }, Object.entries(TABS).map(tabLink)),
    await TABS[tab][1]({ ...found, rates: rates(found), lags: lags(found) }, path, query),
  ];
}

const notStarted = () => empty("The job has not started yet.");

function overview(job) {
  if (!job.tasks) return notStarted();
  const { read, written, late, rejected } = job.total;
  const figures = { Read: number(read), Written: number(written), Late: number(late), Rejected: number(rejected), Workers: job.workers, Watermark: time(job.watermark) };
  const columns = {
    Task: (task) => `${task.id.stage}.${task.id.index}`,
    Step: (task) => [task.step, task.split && h("span.faint", ` ${task.split}`)],
    Owner: (task) => (task.finished ? "finished" : task.activity?.owner),
    "Rate.number": (task) => rate(task.activity?.per_second),
    "Busy.number": (task) => task.activity && `${number(100 * task.activity.busy)}%`,
    "Lag.number": (task) => lagText(task.activity?.lag),
    Watermark: (task) => [time(task.watermark), task.idle && " (idle)"],
    "State fields.number": (task) => number(task.state_fields),
    "Commit.number": (task) => (task.activity?.commit_seconds == null ? null : `${(1000 * task.activity.commit_seconds).toFixed(1)} ms`),
  };
  return [
    h("section.card", h("dl.figures", Object.entries(figures).map(([name, value]) => h("div", h("dt", name), h("dd", value))))),
    h("section.card", h("h2", "Stages"), h("div.scroll", graph(job))),
    h("div.columns", chart("Records read", rate(job.per_second), job.rates, "calm"), chart("Lag", lagText(job.lag) ?? "unknown", job.lags, "warn")),
    h("section.card", h("h2", "Tasks"), table(job.tasks, columns)),
  ];
}

/** Sources, then each stage to the right of those that feed it, then sinks. */
function graph(job) {
  const activities = job.tasks.map((task) => task.activity).filter(Boolean);
  const endPoint = (name) => h(`div.stage.end-point.${activities.some((it) => it.blocked?.on === name) ? "bad" : "plain"}`, name);
  const [levels, depths] = [[], []];
  job.stages.forEach((stage, index) => {
    const tasks = job.tasks.filter((task) => task.id.stage === index);
    const isStuck = tasks.some((task) => task.activity?.blocked);
    const tone = isStuck ? "bad" : tasks.every((task) => task.activity) ? "good" : "plain";
    const perSecond = tasks.reduce((sum, task) => sum + (task.activity?.per_second ?? 0), 0);
    const from = stage.inputs.length > 1 && h("span.faint", `from ${stage.inputs.map((input) => job.stages[input].steps[0]).join(" and ")}`);
    const [first, ...rest] = stage.steps;
    depths[index] = Math.max(-1, ...stage.inputs.map((input) => depths[input])) + 1;
    const facts = h("span", `${plural(tasks.length, "task")} · ${rate(perSecond)}`);
    levels[depths[index]] ??= [];
    levels[depths[index]].push(h(`div.stage.${tone}`, h("strong", first), h("span.faint", rest.join(" › ")), from, facts));
  });
  const sources = job.stages.filter((stage) => stage.source).map((stage) => endPoint(stage.source));
  const sinks = [...new Set(job.stages.flatMap((stage) => stage.sinks))].map(endPoint);
  return h("div.graph", [sources, ...levels, sinks].map((level, index) => [index > 0 && h("span.arrow", "→"), h("div.level", level)]));
}

const tailed = { name: null, ids: new Set(), rows: [] };

async function output(job, path) {
  if (!job.tasks) return notStarted();
  if (tailed.name !== job.name) Object.assign(tailed, { name: job.name, rows: [] });
  const samples = await call(`${path}/output`);
  const fresh = samples.filter(({ id }) => !tailed.ids.has(id)).flatMap(({ at, rows }) => rows.map((row) => ({ at, ...row })));
  Object.assign(tailed, { ids: new Set(samples.map(({ id }) => id)), rows: [...fresh.reverse(), ...tailed.rows].slice(0, 200) });
  if (!tailed.rows.length) return empty("Rows appear here as the job writes them.");
  return h("section.card", table(tailed.rows, { Time: (row) => time(row.at), Sink: (row) => row.sink, "Row.wide": (row) => h("code", row.record) }));
}

async function letters(job, path, query) {
  if (!job.tasks) return notStarted();
  const page = await call(`${path}/dead-letters`, { after: query.after });
  if (!page.items.length) return [empty("No dead letters."), pager(page, "job", query)];
  const act = (action, selection) => () => call(`${path}/dead-letters/${action}`, {}, selection);
  const replay = (selection) => () => act("replay", selection)().then(({ replayed }) => (replayed == null ? "The job will replay when it can." : `${replayed} replayed.`));
  const remove = (selection) => () => act("delete", selection)().then(({ deleted }) => `${deleted} deleted.`);
  const letter = (it) => {
    const whyNot = !it.replayable && "It was late, or had passed a fork or a shuffle, or its source cannot read it again.";
    const actions = [button("Replay", replay({ ids: [it.id] }), { whyNot }), button("Delete", remove({ ids: [it.id] }), { question: "Delete it for good?" })];
    const facts = h("span.faint", `${it.place} · ${it.step} · ${time(it.at)}`);
    return h("article.card", h("div.row", badge(it.reason, it.reason === "late" ? "warn" : "bad"), facts, h("div.row.end", actions)), h("p", it.cause), h("pre.record", it.record));
  };
  const all = [button("Replay all", replay({ all: true })), button("Delete all", remove({ all: true }), { question: "Delete every dead letter of this job for good?" })];
  return [h("div.row", h("span.faint", plural(job.dead_letters, "dead letter")), h("div.row.end", all)), page.items.map(letter), pager(page, "job", query)];
}

async function versions(job, path) {
  if (job.version == null) return empty("The job was run directly. Only a submitted job has versions.");
  return (await call(`${path}/versions`)).reverse().map((it) => {
    const rollBack = () => call(`${path}/rollback`, {}, { version: it.number }).then(({ version }) => `The job is at version ${version}.`);
    const action = it.number === job.version ? badge("deployed", "good") : button("Roll back to this", rollBack, { question: `Deploy version ${it.number} again?` });
    const facts = h("span.faint", `${it.action} by ${it.actor} · ${time(it.at)}`, it.partitions && ` · ${plural(it.partitions, "partition")}`);
    return h("article.card", h("div.row", h("h2", `Version ${it.number}`), facts, h("span.end", action)), it.diff ? diff(it.diff) : null);
  });
}

async function audit(_, path) {
  const entries = (await call(`${path}/audit`)).reverse();
  const outcome = (it) => badge(it.outcome, { done: "good", refused: "warn" }[it.outcome] ?? "bad");
  const columns = { When: (it) => time(it.at), Who: (it) => it.actor, What: (it) => it.action.replaceAll("_", " "), Outcome: outcome, "Detail.wide": (it) => it.detail };
  return entries.length ? h("section.card", table(entries, columns)) : empty("Nothing has been done to this job.");
}

export async function workers() {
  const all = await call("workers");
  const failing = (worker) => Object.entries(worker.jobs).filter(([, it]) => it.failure);
  const columns = {
    Worker: (it) => h("strong", it.name),
    Release: (it) => it.release,
    Since: (it) => time(it.since),
    Health: (it) => (failing(it).length ? badge(`${failing(it).length} failing`, "bad") : badge("ok", "good")),
    "Jobs.wide": (it) => Object.keys(it.jobs).map((name, index) => [index > 0 && ", ", link(name, "job", { name })]),
    Programs: (it) => it.programs.join(", ") || null,
  };
  return [heading("Workers"), all.length ? h("section.card", table(all, columns)) : empty("No workers. Start one with ", h("code", "redbrook worker"), ".")];
}
