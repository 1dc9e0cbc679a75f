out: ${hydra:runtime.output_dir}

hydra:
  help:
    template: |
      usage: lungseg ${hydra.job.name} [-m] KEY=VALUE...

      With -m, KEY=A,B runs a job for each value, and `lungseg rank` compares the jobs.
      --hydra-help lists Hydra's own flags.

      == Groups ==
      $APP_CONFIG_GROUPS
      == Settings ==
      $CONFIG
