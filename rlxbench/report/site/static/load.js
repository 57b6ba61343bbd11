// The only script that keeps its name from one publish to the next. A cache may hold an old copy, so keep it as it is.

globalThis.loaded = (data) => Object.assign(document.currentScript ?? {}, { data });

globalThis.loadScript = (path) =>
  new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: path, data: /** @type {any} */ (undefined) });
    script.onload = () => resolve(script.data);
    script.onerror = () => reject(new Error(`${path} is missing.`));
    document.head.append(script);
  });

// No cache has an answer to this address yet.
globalThis.loadIndex = () => loadScript(`data/index.js?${Date.now()}`);

loadIndex()
  .then((index) => {
    globalThis.siteIndex = index;
    document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href: index.style }));
    return loadScript(index.script);
  })
  .catch((error) => document.body.append(`The dashboard cannot start: ${error.message} Reload, or publish again.`));
