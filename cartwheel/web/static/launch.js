// Checks uploads before they are sent. The form works without this.
"use strict";

for (const form of document.querySelectorAll("[data-upload-limit]")) {
  const choosers = [...form.querySelectorAll("[type=file]")];
  form.addEventListener("change", () => {
    const size = choosers.flatMap((chooser) => [...chooser.files]).reduce((sum, file) => sum + file.size, 0);
    const problem = size > form.dataset.uploadLimit ? "These files are too large to upload. Give their paths." : "";
    for (const chooser of choosers) chooser.setCustomValidity(chooser.files.length ? problem : "");
  });
}

document.querySelector("[aria-invalid]")?.focus();
