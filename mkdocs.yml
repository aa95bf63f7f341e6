site_name: kernel_tuner_ext
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [docs/site_pages.py]
exclude_docs: "*.py*"
theme: {name: readthedocs, highlightjs: false}
extra_css: [site.css]
validation: {anchors: warn, omitted_files: warn}
nav:
  - Overview: index.md
  - tutorial.md
  - Tuning: [sketches.md, runner.md, triton.md, networks.md, metaschedule.md, cpu.md, search.md, clusters.md]
  - Measuring: [python.md, energy.md, powersensor.md, gemm.md, counters.md, evaluate.md]
  - Results: [analysis.md, load.md, export.md, models.md]
  - Extending: [operators.md, extending.md, compiler.md, architecture.md]
  - Reference: [commands.md, api.md, cache-format.md, figures.md, changelog.md]
