// Sends a launch form with its progress shown, and without leaving the page unless a job starts.
// The form works without this.
"use strict";

{
  const byId = (id) => document.getElementById(id);
  const isLaunchForm = (form) => form?.matches("[data-upload-bytes]");
  const KEPT = "All that you typed and chose is still here.";
  let isSending = false;

  function checkUploads(form) {
    const choosers = [...form.querySelectorAll("[type=file]")];
    const files = choosers.flatMap((chooser) => [...chooser.files]);
    const most = Number(form.dataset.uploadFiles);
    let problem = "";
    if (files.length > most) {
      problem = `That is ${files.length.toLocaleString("en")} files, and a job may have ${most.toLocaleString("en")} uploads. Choose fewer, or put them into one zip file.`;
    } else if (files.reduce((sum, file) => sum + file.size, 0) > form.dataset.uploadBytes) {
      problem = "These files are too large to upload. Put them into a zip file, or give their paths.";
    }
    for (const chooser of choosers) chooser.setCustomValidity(chooser.files.length ? problem : "");
  }

  function setSending(form, on) {
    isSending = byId("fields").inert = on;
    form.querySelector(".primary").ariaDisabled = on;
    byId("sending").hidden = !on;
    byId("sending").removeAttribute("value");
    byId("sent").textContent = on ? "Sending…" : "";
    if (on) byId("unsent").hidden = true;
  }

  function showProgress({ loaded, total }) {
    if (loaded < total) byId("sending").value = loaded / total;
    else byId("sending").removeAttribute("value");
    byId("sent").textContent = loaded < total ? `Uploading: ${Math.floor((100 * loaded) / total)}%` : "Starting the job…";
  }

  // `fetch` cannot tell how much it has sent.
  function post(form) {
    return new Promise((resolve) => {
      const request = new XMLHttpRequest();
      request.upload.onprogress = showProgress;
      request.onloadend = () => resolve(request);
      request.open("POST", form.action);
      request.responseType = "document";
      request.send(new FormData(form));
    });
  }

  function whyUnsent({ status, response }) {
    if (status === 401) {
      return `Cartwheel's pages have been started again. Open their new link in another tab, then press Run here. ${KEPT}`;
    }
    if (status === 413) return `That is more than a form may send. Choose fewer or smaller files. ${KEPT}`;
    const said = response?.querySelector("main .notice")?.textContent;
    if (said) return `The job has not started: ${said} ${KEPT}`;
    return `No answer came. Press Run again: if the job did start, you are taken to it. If you have changed a file since you chose it, choose it again. ${KEPT}`;
  }

  async function send(form) {
    setSending(form, true);
    const answer = await post(form);
    if (/\/jobs\/[^/]+$/.test(answer.responseURL)) return location.assign(answer.responseURL);
    setSending(form, false);
    const fresh = answer.response?.getElementById("launch");
    if (fresh) {
      byId("launch").replaceWith(fresh);
      (document.querySelector("[aria-invalid]") ?? byId("trouble")).focus();
    } else {
      byId("unsent").textContent = whyUnsent(answer);
      byId("unsent").hidden = false;
    }
  }

  function goToField() {
    const linked = byId(decodeURIComponent(location.hash.slice(1)));
    const field = linked?.closest(".field") ? linked : document.querySelector("[aria-invalid]");
    field?.closest("details")?.setAttribute("open", "");
    field?.focus();
    field?.scrollIntoView({ block: "center" });
  }

  document.addEventListener("change", ({ target }) => isLaunchForm(target.form) && checkUploads(target.form));
  document.addEventListener("submit", (event) => {
    if (!isLaunchForm(event.target)) return;
    event.preventDefault();
    if (!isSending) send(event.target);
  });
  addEventListener("hashchange", () => byId("launch") && goToField());
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return byId("launch") && goToField();
    // Back has brought the page back as it was left. Whoever presses its button now wants a new job.
    for (const key of document.querySelectorAll("[name=one_time_key]")) key.value += "+";
    if (isSending) setSending(byId("launch").querySelector("form"), false);
  });
}
