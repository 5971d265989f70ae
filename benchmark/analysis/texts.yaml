# The fixed text of a report.
sections:  # in the page's order, each with its heading and its introduction
  table1: |-
    ## Table 1: whole-run returns

    A run is cut into equal bins of steps, at most 100, and the bins' mean returns are averaged.
  final: |-
    ## Final returns

    A run's final return is the mean over the episodes that ended in the last tenth of its steps.
  curves: "## Learning curves"
  robustness: >-
    ## Robustness


    These are from evaluate.py, which plays each run's saved policy on whole episodes. A shift is the KL divergence,
    in nats, between the policy on a frame and on the same frame with its background, or its assets, changed. Read it
    with the entropy: a uniform policy (2.71 on Procgen) shifts by nothing.
  beside_published: |-
    ## Beside published results

    Published runs come from other code. They may have been scored after training, and not in its last tenth.
  aggregates: >-
    ## Normalised scores


    A normalised return is 0 for a trivial policy and 1 at about the best possible score, by the ranges of Cobbe et
    al. (2020). The mean and the median are over games. IQM is the mean of the middle half of all runs, and the
    optimality gap is how far a run falls short of 1 on average. P is the chance that a run beats one of the baseline
    on a random game. Brackets are 95% stratified bootstrap intervals. They need two seeds, and with three they are
    still too narrow. The agents of a run are averaged into one score.
  whole_run: |-
    ## Whole-run returns

    A run is cut into equal bins of steps, at most 100, and the bins' mean returns are averaged.
  equal_steps: "## At equal env steps"
  settings: "## Settings"

footnotes:  # a caption gets each of these whose pattern is in one of the table's cells
  ^no runs$: "No runs: the method has no run on a game."
  ^no episodes$: "No episodes: no episode ended in the steps that are scored."
  ^diverged$: "Diverged: every run on a game stopped at a number that was not finite."
  ^not comparable$: >-
    Not comparable: PLR's train return is over the levels that it chose, so neither that nor its gap is shown.
  ^two scales$: "Two scales: the training and test tasks have different ranges of return, so there is no gap."
  ^seen levels$: "Seen levels: the test levels include training levels, so there is no gap."
  ^other task$: "Other task: the method did not play the baseline's task, so the two are not compared."
  ^not published$: "Not published: the source lacks a game for that method."
  ^only means$: "Only means: this needs each run's score, and the source has one number for a game."
  ^not measured$: "Not measured: on some game there is no such evaluation, or no range by which to normalise it."
  ^no effect$: "No effect: the option changes no frame of that game."
  \(n=: Where only some seeds have a number, n counts them.

latex: |  # around a caption, a label and a tabular
  %% Needs \usepackage{booktabs,graphicx}
  \begin{table}[htbp]
  \centering
  \caption{%s}
  \label{tab:%s}\smallskip
  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
  %s}
  \end{table}

studies: |-  # the opening of study.py's report
  # WPO and SPO studies

  A final return is the mean over the training episodes that ended in a run's last tenth, and the whole-run mean weighs
  each twentieth equally. The tables summarise those over seeds, with standard errors (se). `moved` is the mean
  `common_distance` in a run's first tenth. A `delta` had the best whole-run mean on other seeds. A curve is the mean over
  seeds, in a band of one standard deviation. Only finished runs count.
