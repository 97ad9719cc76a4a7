// Keeps the page in step with the server, which draws it from the URL (see ui/changes.py).
// A refresh is asked for only when the last has been answered: a fixed timer that outruns its
// callback freezes a Dash page without a sign. In between, the page waits for news.
(() => {
  const PAUSE = 200; // these are in milliseconds
  const RETRY = 2000;
  const STALE = 5000;
  const GIVE_UP = 30000;
  const LONGEST_PRESS = 3000;

  const root = document.documentElement;
  const byId = (id) => document.getElementById(id);
  const setProps = (id, props) => window.dash_clientside.set_props(id, props);
  const here = () => location.pathname + location.search;

  let held = {}; // a digest of each part of the page as it is now shown
  let asking = false;
  let outdated = false; // the answer on its way was asked for before the user's last step
  let waitingSince = 0; // for an answer, through any number of retries
  let askedAt = 0;
  let pressedAt = 0;
  let serial = 0;
  let timer, toastTimer;

  function askAfter(delay) {
    clearTimeout(timer);
    timer = setTimeout(ask, delay);
  }

  function ask() {
    asking = true;
    askedAt = Date.now();
    waitingSince ||= Date.now();
    outdated = false;
    askAfter(GIVE_UP);
    const scale = parseFloat(getComputedStyle(root).fontSize) / 15;
    const data = { url: here(), theme: root.dataset.theme, scale, held, serial: ++serial };
    setProps("question", { data });
    // Dash keeps every input for its undo button, even with none, and a wall screen is never closed.
    for (const store of window.dash_stores) store.getState().history.past.length = 0;
  }

  async function askOnNews(news) {
    const answered = serial;
    askAfter(RETRY); // whatever becomes of the wait
    await new Promise((resume) => setTimeout(resume, PAUSE));
    await fetch(news).catch(() => null);
    if (answered === serial) ask();
  }

  // Dash gives no word of a request that fails, but it does mark the page while one is under way.
  async function retry() {
    if (!asking || Date.now() - askedAt < RETRY || document.querySelector("._dash-loading-callback")) return;
    askedAt = Date.now();
    const page = await fetch(here(), { method: "HEAD" }).catch(() => null);
    if (page?.status === 401) location.reload(); // the session has ended, so go and sign in
    else if (page && asking) ask();
  }

  function refreshNow() {
    if (asking) outdated = true;
    else ask();
  }

  function go(url, { replace = false } = {}) {
    const path = location.pathname;
    history[replace ? "replaceState" : "pushState"](null, "", url);
    if (location.pathname !== path) scrollTo(0, 0);
    refreshNow();
  }

  function changeQuery(changes, options) {
    const url = new URL(location);
    for (const [name, value] of Object.entries(changes)) {
      if (value) url.searchParams.set(name, value);
      else url.searchParams.delete(name);
    }
    go(url, options);
  }

  function toast(text, failed) {
    const box = byId("toast");
    box.textContent = text;
    box.className = failed ? "failed" : "";
    box.hidePopover(); // shown anew, it lies above an open dialog
    box.showPopover();
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => box.hidePopover(), failed ? 10000 : 4000);
  }

  setInterval(() => {
    retry();
    const silence = Date.now() - waitingSince;
    const notice = byId("offline");
    notice.hidden = !waitingSince || silence < STALE;
    notice.textContent = notice.hidden
      ? ""
      : `This page is stale: no update for ${Math.round(silence / 1000)} s. Still trying.`;
  }, 500);

  // Plotly takes a second to load and warm up, which is better spent before a chart is asked for.
  function preparePlotly() {
    if (window.Plotly || document.querySelector(".chart")) return;
    const script = Object.assign(document.createElement("script"), { src: window._dashPlotlyJSURL });
    script.onload = () =>
      Plotly.newPlot(document.createElement("div"), [{ x: ["2000-01-01"], y: [0] }]).then(Plotly.purge);
    document.body.append(script);
  }

  const gestures = {
    theme() {
      root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
      localStorage.setItem("theme", root.dataset.theme);
      refreshNow();
    },
    fullscreen: () =>
      document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen(),
  };

  addEventListener("popstate", refreshNow);
  addEventListener("pointerdown", () => (pressedAt = Date.now()), true);
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (pressedAt = 0), true);

  addEventListener("click", (event) => {
    gestures[event.target.closest("[data-gesture]")?.dataset.gesture]?.();
    // The second half of a double click would acknowledge the next alarm before it was seen.
    if (event.detail > 1 && event.target.closest("[data-act=acknowledge]")) event.preventDefault();
    const link = event.target.closest("a[href]:not([download], [target])");
    if (link?.origin !== location.origin || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(link.href);
  });

  addEventListener("input", ({ target }) => {
    const name = target.dataset.query;
    if (name) changeQuery({ [name]: target.value, page: "" }, { replace: true });
  });

  addEventListener("submit", (event) => {
    const form = event.target;
    const { act, given, grid, then } = form.dataset;
    if (!act) return;
    event.preventDefault();
    const fields = { ...JSON.parse(given), ...Object.fromEntries(new FormData(form, event.submitter)) };
    if (grid) fields.alarms = dash_ag_grid.getApi(grid).getSelectedRows().flatMap((row) => row.alarms);
    setProps("order", { data: { act, fields, then, grid, serial: ++serial } });
  });

  window.spcmon = { ...window.spcmon, go };
  window.dash_clientside = {
    ...window.dash_clientside,
    live: {
      start: () => askAfter(0),
      show(answer) {
        asking = false;
        waitingSince = 0;
        if (outdated) return askAfter(0);
        askOnNews(answer.news);
        // Nothing moves under a finger, or while a span is being dragged out.
        if (Date.now() - pressedAt < LONGEST_PRESS) return;
        if (!Object.keys(held).length) setTimeout(preparePlotly, PAUSE);
        held = answer.held;
        document.title = answer.title;
        for (const [id, props] of Object.entries(answer.changes)) setProps(id, props);
      },
      report({ text, failed, then, grid }) {
        toast(text, failed);
        if (!failed && grid) dash_ag_grid.getApi(grid).deselectAll();
        if (!failed && then) go(then, { replace: true });
        else refreshNow();
      },
      zoom(change) {
        if (change?.["xaxis.range[0]"]) {
          const { offset } = byId("zoomable").querySelector(".js-plotly-plot").layout.meta;
          // Plotly leaves out the parts of a time that are zero.
          const end = (side) => {
            const time = change[`xaxis.range[${side}]`];
            return `${time}${time.includes(" ") ? "" : " 00:00"}${offset}`;
          };
          changeQuery({ from: end(0), to: end(1) });
        }
      },
    },
  };
})();
