// Results as `--json` prints them, and as the Python package gives them.
#pragma once

#include "api/results.h"

namespace flashcaps::api {

// The counts of the images by "HxWxC", with the rare shapes together as "other".
Json commonest_shapes(const DataSummary& summary);

FLASHCAPS_JSON_FIELDS(CrossValidatedScore, folds, count, accuracy, accuracy_interval, mean_average_precision)
FLASHCAPS_JSON_FIELDS(Changes::Class, label, count, recall_before, recall_after, f1_before, f1_after)
FLASHCAPS_JSON_FIELDS(Changes, new_images, gone_images, new_classes, gone_classes, count, accuracy_before,
                      accuracy_after, per_class)
void to_json(Json& json, const TrainResult& result);
FLASHCAPS_JSON_FIELDS(Spread, mean, std, values)
void to_json(Json& json, const FoldsResult& result);
void to_json(Json& json, const RecipeSummary& summary);
void to_json(Json& json, const EvalResult& result);
void to_json(Json& json, const ImagePrediction& prediction);
void to_json(Json& json, const DataSummary& summary);
void to_json(Json& json, const Measurement& row);

FLASHCAPS_JSON_FIELDS(Figure, runs, mean, std, published)
FLASHCAPS_JSON_FIELDS(EmbedResult, out, description, split, features, count, dims)
FLASHCAPS_JSON_FIELDS(Neighbors::Image, index, path, label, distance)
FLASHCAPS_JSON_FIELDS(Neighbors, query, neighbors)
FLASHCAPS_JSON_FIELDS(SortResult, folder, count, sorted, doubtful, unknown, already_there, least_confidence,
                      held_out_share, held_out_precision, folders)
FLASHCAPS_JSON_FIELDS(ReviewResult::Image, path, label, prediction)
FLASHCAPS_JSON_FIELDS(ReviewResult, page, suspects, unlabeled)
FLASHCAPS_JSON_FIELDS(Explanation, path, label, score, peak, map)
FLASHCAPS_JSON_FIELDS(ReportResult, report, metric, groups, differences, charts)
FLASHCAPS_JSON_FIELDS(ChosenThreshold, label, threshold, sensitivity, specificity)
FLASHCAPS_JSON_FIELDS(ThresholdResult, model, count, thresholds)
FLASHCAPS_JSON_FIELDS(ModelSummary, model, parameters, classes, preprocessing, score_kind, steps, settings, thresholds)
FLASHCAPS_JSON_FIELDS(DataSummary::Place, path, split)
FLASHCAPS_JSON_FIELDS(DataSummary::Unreadable, path, reason)

}  // namespace flashcaps::api
