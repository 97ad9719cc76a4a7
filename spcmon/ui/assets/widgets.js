// The few components that Dash lacks. Their Python side is ui/widgets.py.
(() => {
  const h = (...parts) => React.createElement(...parts);

  // A native input that owns its text, so that no refresh disturbs what is half typed.
  function Field({ tag, initial, options, query, attributes }) {
    const box = React.useRef();
    React.useEffect(() => {
      if (query && document.activeElement !== box.current) box.current.value = initial;
    }, [query, initial]);
    const choices = options?.map(([value, label]) => h("option", { key: value, value }, label));
    const start = attributes.type === "checkbox" ? {} : { defaultValue: initial };
    return h(tag, { ...attributes, ...start, ref: box, "data-query": query }, choices);
  }

  function Modal({ label, back, children }) {
    const dialog = React.useRef();
    React.useEffect(() => dialog.current.showModal(), []);
    const onClose = () => spcmon.go(back, { replace: true });
    return h("dialog", { ref: dialog, "aria-label": label, onClose }, children);
  }

  function Sparkline({ path, band: [top, bottom] }) {
    const box = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
    const normal = bottom > top ? h("rect", { y: top, width: 100, height: bottom - top }) : null;
    return h("svg", { ...box, className: "sparkline" }, normal, h("path", { d: path }));
  }

  // One component draws all the tiles: Dash takes too long over a thousand of its own.
  function Tiles({ tiles }) {
    const part = (className, ...children) => h("span", { className }, ...children);
    const draw = (tile) =>
      h(
        "a",
        { key: tile.href, href: tile.href, className: `tile ${tile.look}`, title: tile.name },
        part("tile-name", tile.name),
        part("tile-value", tile.value, " ", h("small", null, tile.unit)),
        h(Sparkline, tile.spark),
        part("tile-state", h("i", { className: "symbol" }), h("b", null, tile.state), part("", tile.detail)),
      );
    return h("div", { className: "tiles" }, tiles.map(draw));
  }

  // Sounds once for each alarm that is annunciated. A browser allows sound only after a click.
  function Horn({ alarms }) {
    const [audio, setAudio] = React.useState(null);
    const heard = React.useRef(new Set(alarms));
    React.useEffect(() => {
      if (audio && alarms.some((id) => !heard.current.has(id))) chime(audio, 3);
      heard.current = new Set(alarms);
    }, [alarms]);
    React.useEffect(() => {
      if (audio) chime(audio, 1);
      return () => void audio?.close();
    }, [audio]);
    const onClick = () => setAudio(audio ? null : new AudioContext());
    const label = audio ? "Sound is on" : "Sound is off";
    return h("button", { className: "button", "aria-pressed": !!audio, onClick }, label);
  }

  function chime(audio, beeps) {
    for (let beep = 0; beep < beeps; beep++) {
      const tone = new OscillatorNode(audio, { frequency: 880, type: "triangle" });
      tone.connect(audio.destination);
      tone.start(audio.currentTime + 0.35 * beep);
      tone.stop(audio.currentTime + 0.35 * beep + 0.2);
    }
  }

  window.spcmon = { ...window.spcmon, Field, Horn, Modal, Sparkline, Tiles };

  window.dashAgGridComponentFunctions = {
    Priority: ({ data }) =>
      h("span", { className: `status ${data.look}` }, h("i", { className: "symbol" }), data.priority),
  };
  window.dashAgGridFunctions = {
    openRow({ data, event, column, node }) {
      const chosen = event.type === "click" || event.key === "Enter";
      if (!chosen || !data.href) return;
      if (column.getColId() !== "ag-Grid-SelectionColumn") spcmon.go(data.href);
      // A gloved finger misses the check box, so its whole cell counts.
      else if (!event.target.closest("input")) node.setSelected(!node.isSelected());
    },
    // Column filters are kept in the URL, as in `channel.contains=oven` (see ui/filters.py).
    keepFilters({ api }) {
      const url = new URL(location);
      for (const name of [...url.searchParams.keys()]) if (name.includes(".")) url.searchParams.delete(name);
      for (const [column, { type, filter }] of Object.entries(api.getFilterModel())) {
        url.searchParams.set(`${column}.${type}`, filter);
      }
      spcmon.go(url, { replace: true });
    },
  };
})();
