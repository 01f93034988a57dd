# Usage: Rscript rpart.R DIRECTORY [NAME=VALUE ...]. __init__.py describes the files.
library(rpart)

arguments <- commandArgs(trailingOnly = TRUE)
get_path <- function(name) file.path(arguments[1], name)
write_table <- function(table, name) {
  writeBin(as.double(c(ncol(table), t(table))), get_path(name), endian = "little")
}

shape <- scan(get_path("shape"), quiet = TRUE)
n_categories <- shape[-1]
cells <- readBin(get_path("table"), "double", file.size(get_path("table")) / 8, endian = "little")
cells[is.nan(cells)] <- NA
rows <- as.data.frame(matrix(cells, ncol = length(n_categories), byrow = TRUE))
for (column in which(n_categories > 0)) {
  rows[[column]] <- factor(rows[[column]], levels = seq_len(n_categories[column]) - 1)
}
features <- names(rows)[-ncol(rows)]
names(rows)[ncol(rows)] <- "y"
training <- rows[seq_len(shape[1]), ]
held_out <- rows[-seq_len(shape[1]), ]

pairs <- strsplit(arguments[-1], "=")
settings <- setNames(lapply(pairs, function(pair) as.numeric(pair[2])), sapply(pairs, `[`, 1))
control <- do.call(rpart.control, c(settings, xval = 0, maxcompete = 0))

fitting <- system.time(fit <- rpart(y ~ ., training, control = control, y = FALSE))
predicting <- system.time(predictions <- predict(fit, held_out))

frame <- fit$frame
n_splits <- (frame$var != "<leaf>") + frame$nsurrogate
importances <- fit$variable.importance[features]
write_table(cbind(fitting["elapsed"], predicting["elapsed"]), "seconds")
write_table(rbind(as.matrix(predict(fit, training)), as.matrix(predictions)), "predictions")
write_table(cbind(as.numeric(rownames(frame)), frame$n, n_splits), "nodes")
write_table(cbind(match(rownames(fit$splits), features) - 1, fit$splits[, -1, drop = FALSE]), "splits")
write_table(if (is.null(fit$csplit)) matrix(0, 0, 1) else fit$csplit, "directions")
write_table(rbind(ifelse(is.na(importances), 0, importances)), "importances")
