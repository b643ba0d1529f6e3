# R's results on the pooled rows, for the analyses in plan.json. Writes expected.json.
suppressMessages({library(survival); library(splines); library(sandwich)})
plan <- jsonlite::read_json("plan.json")
rows <- read.csv("pooled.csv", na.strings = "", stringsAsFactors = TRUE)
for (column in names(plan$reference)) rows[[column]] <- relevel(factor(rows[[column]]), plan$reference[[column]])
rows$.weight <- if (is.null(plan$weights)) 1 else rows[[plan$weights]]
rows$.person <- if (is.null(plan$subject)) seq_len(nrow(rows)) else paste(rows$site, rows[[plan$subject]])

# Another basis of the same curves, so the other terms, the deviance and the predictions must agree.
spline <- function(x, ...) ns(x, knots = head(c(...)[-1], -1), Boundary.knots = range(c(...)))

fit_model <- function(analysis, rows) {
  formula <- as.formula(analysis$formula)
  rows <- droplevels(rows[complete.cases(rows[c(all.vars(formula), ".weight")]) & rows$.weight != 0, ])
  is_robust <- identical(analysis$errors, "robust")
  if (analysis$kind == "cox") {
    control <- coxph.control(eps = 1e-12, toler.chol = 1e-13, iter.max = 100)
    fit <- coxph(formula, rows, weights = .weight, robust = FALSE, control = control, x = TRUE, model = TRUE)
    variance <- if (is_robust) crossprod(residuals(fit, "dfbeta", collapse = rows$.person, weighted = TRUE)) else fit$var
  } else {
    family <- if (is.null(analysis$family)) "gaussian" else analysis$family
    run <- function(start) suppressWarnings(glm(formula, family, rows, .weight, start = start))
    environment(formula) <- environment()
    fit <- run(NULL)
    # R's variance is that of the step before its last.
    for (again in 1:2) fit <- run(ifelse(is.na(coef(fit)), 0, coef(fit)))
    variance <- if (is_robust) vcovCL(fit, rows$.person, type = "HC0", cadjust = FALSE) else vcov(fit, complete = FALSE)
  }
  estimate <- coef(fit)
  error <- replace(estimate, !is.na(estimate), sqrt(diag(as.matrix(variance))[diag(as.matrix(variance)) != 0]))
  df <- if (analysis$kind == "glm" && fit$family$family == "gaussian" && !is_robust) fit$df.residual else Inf
  margin <- qt(0.975, df) * error
  table <- data.frame(term = names(estimate), estimate, std_error = error, statistic = estimate / error,
    p_value = 2 * pt(-abs(estimate / error), df), conf_low = estimate - margin, conf_high = estimate + margin)
  list(fit = fit, table = table, rows = rows)
}

per_site <- function(analysis) {
  own <- do.call(rbind, lapply(levels(rows$site), function(site) {
    cbind(fit_model(analysis, rows[rows$site == site, ])$table, site, tau_squared = NA, i_squared = NA)
  }))
  own <- own[own$term != "(Intercept)", c("term", "site", "estimate", "std_error", "tau_squared", "i_squared")]
  do.call(rbind, lapply(unique(own$term), function(term) {
    sites <- own[own$term == term, ]
    all <- metafor::rma(sites$estimate, sei = sites$std_error, control = list(threshold = 1e-13, maxiter = 1e4, stepadj = 0.5))
    rbind(sites, data.frame(term, site = NA, estimate = all$b[1], std_error = all$se, tau_squared = all$tau2, i_squared = all$I2))
  }))
}

leave_sites_out <- function(analysis, rows) {
  do.call(rbind, lapply(levels(rows$site), function(site) {
    fit <- fit_model(analysis, rows[rows$site != site, ])$fit
    left <- rows[rows$site == site, ]
    logit <- predict(fit, left)
    outcome <- left[[all.vars(formula(fit))[1]]]
    auc <- pROC::ci.auc(pROC::roc(outcome, logit, levels = 0:1, direction = "<"), method = "delong")
    data.frame(fold = site, rows = nrow(left), auc = auc[2], auc_low = auc[1], auc_high = auc[3],
      calibration_slope = coef(glm(outcome ~ logit, binomial))[2],
      calibration_intercept = coef(glm(outcome ~ 1, binomial, offset = logit)))
  }))
}

regression <- function(analysis) {
  model <- fit_model(analysis, rows)
  fit <- model$fit
  tables <- list(main = model$table, sites = if (isTRUE(analysis$per_site)) per_site(analysis))
  figures <- list(rows = nrow(model$rows))
  if (analysis$kind == "cox") {
    test <- cox.zph(fit, transform = "identity")$table
    tables$hazards <- data.frame(statistic = test[, "chisq"], df = test[, "df"], p_value = test[, "p"])
    figures <- c(figures, events = fit$nevent, concordance = fit$concordance[["concordance"]], aic = AIC(fit))
  } else {
    if (!is.null(plan$folds)) tables$folds <- leave_sites_out(analysis, model$rows)
    # R rounds a binomial model's weights in its AIC.
    figures <- c(figures, deviance = fit$deviance, aic = if (is.null(plan$weights) || fit$family$family != "binomial") fit$aic)
  }
  list(tables = tables, figures = figures, predictions = if (analysis$kind == "glm") fitted(fit))
}

curves <- function(analysis) {
  formula <- as.formula(analysis$formula)
  if (!is.null(analysis$time_step)) rows$time <- ceiling(rows$time / analysis$time_step) * analysis$time_step
  fit <- survfit(formula, rows)
  at <- summary(fit, censored = TRUE)
  main <- data.frame(time = at$time, at_risk = at$n.risk, events = at$n.event, survival = at$surv,
    std_error = at$std.err, conf_low = at$lower, conf_high = at$upper)
  medians <- rbind(summary(fit)$table)
  medians <- data.frame(median = medians[, "median"], conf_low = medians[, "0.95LCL"], conf_high = medians[, "0.95UCL"])
  is_tested <- !is.null(fit$strata) && fit$type == "right"
  test <- if (is_tested) with(survdiff(formula, rows), list(statistic = chisq, p_value = pchisq(chisq, length(n) - 1, lower.tail = FALSE)))
  list(tables = list(main = main, medians = medians), figures = list(events = sum(at$n.event), log_rank = test))
}

difference <- function(one, other) {
  if (is.numeric(one)) return(abs(mean(one) - mean(other)) / sqrt((var(one) + var(other)) / 2))
  shares <- lapply(list(one, other), function(values) as.vector(prop.table(table(values)))[-1])
  spread <- Reduce(`+`, lapply(shares, function(share) diag(share, length(share)) - share %o% share)) / 2
  sqrt(mahalanobis(shares[[1]], shares[[2]], spread))
}

describe <- function(analysis) {
  main <- do.call(rbind, lapply(unlist(analysis$columns), function(column) {
    groups <- if (!is.null(analysis$by)) split(rows[[column]], rows[[analysis$by]])
    smd <- if (length(groups) > 1) mean(combn(lapply(groups, na.omit), 2, function(pair) difference(pair[[1]], pair[[2]]))) else NA
    groups <- c(list(overall = rows[[column]]), groups)
    table <- do.call(rbind, Map(function(group, all) {
      values <- na.omit(all)
      own <- data.frame(column, group, missing = sum(is.na(all)), smd)
      if (is.factor(all)) {
        counts <- as.vector(table(values))
        cbind(own, level = levels(all), n = counts, percent = 100 * counts / length(values), mean = NA, sd = NA, q1 = NA, median = NA, q3 = NA)
      } else {
        cbind(own, level = NA, n = length(values), percent = NA, mean = mean(values), sd = sd(values),
          q1 = quantile(values, 0.25), median = median(values), q3 = quantile(values, 0.75))
      }
    }, names(groups), groups))
    table[order(table$level), ]
  }))
  list(tables = list(main = main), figures = list(rows = nrow(rows)))
}

results <- lapply(plan$analysis, function(it) switch(it$kind, describe = describe, `kaplan-meier` = curves, regression)(it))
jsonlite::write_json(results, "expected.json", dataframe = "columns", digits = NA, na = "null", null = "null", auto_unbox = TRUE)
