site_name: Shoal
site_description: Instant distributed training for recommendation models
site_dir: build/site
# The pages then also open from a folder, with no server.
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [scripts/site_hooks.py]

theme:
  name: readthedocs
  # The theme would fetch this script from elsewhere, so the code is coloured while the site is built.
  highlightjs: false
  navigation_depth: 3
extra_css: [site.css]
markdown_extensions:
  - codehilite: { guess_lang: false, noclasses: true, pygments_style: friendly, nobackground: true }
  - toc: { permalink: "#" }

nav:
  - Home: index.md
  - Tutorial:
      - tutorial.md
  - "Guides: training":
      - guides/ranking.md
      - guides/labels.md
      - guides/retrieval.md
      - guides/tuning.md
      - guides/using-models.md
      - guides/profiles.md
  - "Guides: data":
      - guides/joins.md
      - guides/preprocessing.md
      - guides/large-data.md
  - "Guides: production":
      - guides/serving.md
      - guides/retraining.md
      - guides/streams.md
      - guides/tables.md
      - guides/recovery.md
  - "Guides: clusters and GPUs":
      - guides/ray.md
      - guides/hosts.md
      - guides/gpus.md
  - "Guides: Python and PyTorch":
      - guides/python.md
      - guides/front-ends.md
      - guides/modules.md
      - guides/capture.md
      - guides/torchrec-and-gpus.md
      - guides/training-functions.md
      - guides/step-trainer.md
      - guides/scikit-learn.md
      - guides/switching.md
  - Concepts:
      - concepts/training.md
      - concepts/models.md
      - concepts/auto.md
      - concepts/features.md
      - concepts/strategies.md
      - concepts/guarantees.md
      - concepts/cpus.md
      - concepts/performance.md
      - concepts/architecture.md
  - Reference:
      - reference/command.md
      - reference/options.md
      - reference/python.md
      - reference/cpp.md
      - reference/data.md
      - reference/formats.md
      - reference/platforms.md
      - reference/errors.md
      - reference/glossary.md
