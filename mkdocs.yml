# The manual's site, which `make docs` builds with Zensical.
site_name: Posterity
exclude_docs: |
  *.py
  __pycache__/

theme:
  font: false # Otherwise each page would fetch its fonts from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra_css: [site.css]
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that a repository's own viewer makes, so that links hold in both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Start: index.md
  - Worked examples:
      - A PEtab problem: examples/petab.md
      - Reactions and a spreadsheet: examples/reactions.md
      - A simulator with a raw series: examples/series.md
      - Many subjects: examples/subjects.md
      - Train once, apply many times: examples/many-datasets.md
  - Coming from sbi or pyPESTO: other-tools.md
  - Describe your problem:
      - simulators.md
      - structured-data.md
      - priors.md
      - discrete.md
      - reactions.md
      - petab.md
      - trials.md
      - populations.md
      - next-prior.md
  - Get an answer:
      - inference.md
      - methods.md
      - training.md
      - fitting.md
      - profiles.md
      - long-runs.md
      - costly-simulators.md
  - Check it and use it:
      - checks.md
      - lost-information.md
      - predictions.md
      - figures.md
      - loo.md
  - How it works:
      - exact.md
      - neural-methods.md
      - amortised-methods.md
      - estimators.md
      - scores.md
      - kinetics.md
  - Reference:
      - terms.md
      - commands.md
      - reference.md
      - formats.md
      - benchmarks.md
  - Extend it:
      - new-methods.md
      - architecture.md
