#include "eval/predictions.h"

#include <fmt/ranges.h>

#include <numeric>
#include <ranges>

#include "eval/selection.h"
#include "io/csv.h"

namespace flashcaps::eval {
namespace {

constexpr std::string_view kPredictionColumns = "path,truth,prediction,";
constexpr std::string_view kSuspectColumns = "path,truth,prediction,plausibility\n";
constexpr std::string_view kCurveColumns = "curve,class,x,y,threshold\n";

std::function<bool(const io::Path&)> starts_with(std::string_view header) {
  return [=](const io::Path& file) { return io::map_file(file).view.starts_with(header); };
}

std::string first_cells(const Predictions& of, int64_t image) {
  return fmt::format("{},{},{}", io::csv_text(of.paths[image]),
                     io::csv_text(tasks::label_text(of.outcomes.truth[image], of.classes)),
                     io::csv_text(tasks::label_text(of.outcomes.predicted[image], of.classes)));
}

}  // namespace

Predictions Predictions::of(const store::Classifier& classifier, const data::Dataset& dataset,
                            const std::vector<data::Subset>& subsets, EvalOptions options) {
  for (const data::Subset& subset : subsets) classifier.preprocessing.require_channels(dataset, subset);
  options.class_map = match_classes(dataset, subsets, classifier.classes());
  Predictions all{classifier.classes(), Evaluation(classifier, subsets, options).outcomes()};
  for (const data::Subset& subset : subsets) {
    for (const data::Sample& sample : subset.samples()) {
      all.paths.push_back(dataset.name_of(sample));
      all.units.push_back(sample.key);
    }
  }
  return all;
}

void Predictions::add(const Predictions& more) {
  classes = more.classes;
  outcomes.add(more.outcomes);
  paths.insert(paths.end(), more.paths.begin(), more.paths.end());
  units.insert(units.end(), more.units.begin(), more.units.end());
}

std::vector<std::string> Predictions::columns() const {
  std::vector<std::string> names{"path", "truth", "prediction"};
  for (const std::string& name : classes) names.push_back((outcomes.is_calibrated ? "p_" : "score_") + name);
  return names;
}

Json Predictions::by_column() const {
  Json table{{"path", paths}};
  for (int64_t image = 0; image < outcomes.size(); ++image) {
    table["truth"].push_back(tasks::label_text(outcomes.truth[image], classes));
    table["prediction"].push_back(tasks::label_text(outcomes.predicted[image], classes));
  }
  const std::vector<std::string> names = columns();
  for (int64_t label = 0; label < outcomes.classes; ++label) {
    Json& column = table[names[3 + label]];
    for (int64_t image = 0; image < outcomes.size(); ++image) column.push_back(outcomes.probability(image, label));
  }
  return table;
}

std::vector<int64_t> Predictions::by_suspicion() const {
  std::vector<double> plausibility(outcomes.size());
  std::vector<int64_t> order(outcomes.size());
  std::iota(order.begin(), order.end(), 0);
  for (const int64_t image : order) plausibility[image] = outcomes.plausibility(image);
  std::ranges::stable_sort(order, {}, [&](int64_t image) { return plausibility[image]; });
  return order;
}

Json Predictions::likely_wrong_labels(int64_t most) const {
  Json rows = Json::array();
  for (const int64_t image : by_suspicion()) {
    if (outcomes.truth[image] == outcomes.predicted[image] || std::ssize(rows) == most) continue;
    rows.push_back({{"path", paths[image]},
                    {"truth", tasks::label_text(outcomes.truth[image], classes)},
                    {"prediction", tasks::label_text(outcomes.predicted[image], classes)},
                    {"plausibility", outcomes.plausibility(image)}});
  }
  return rows;
}

io::Output predictions_output(const io::Path& path) {
  const auto wrote = [](const io::Path& file) {
    return starts_with(kPredictionColumns)(file) && !starts_with(kSuspectColumns)(file);
  };
  return {io::with_extension(path, "--predictions", ".csv"), {"a table of predictions", wrote}};
}

void write_predictions(const io::Output& file, const Predictions& predictions) {
  file.stream([&](io::OutputFile& to) {
    to.write(fmt::format("{}\n", fmt::join(predictions.columns() | std::views::transform(io::csv_text), ",")));
    for (int64_t image = 0; image < predictions.outcomes.size(); ++image) {
      std::string row = first_cells(predictions, image);
      for (int64_t label = 0; label < predictions.outcomes.classes; ++label)
        fmt::format_to(std::back_inserter(row), ",{}", predictions.outcomes.probability(image, label));
      to.write(row + '\n');
    }
  });
}

void write_suspects(const io::Path& file, const Predictions& predictions) {
  io::Output(file, {"a table of suspects", starts_with(kSuspectColumns)}).stream([&](io::OutputFile& to) {
    to.write(kSuspectColumns);
    for (const int64_t image : predictions.by_suspicion())
      to.write(fmt::format("{},{:.6g}\n", first_cells(predictions, image), predictions.outcomes.plausibility(image)));
  });
}

io::Output curves_output(const io::Path& path) {
  return {io::with_extension(path, "--curves", ".csv"), {"a table of curves", starts_with(kCurveColumns)}};
}

void write_curves(const io::Output& file, const std::vector<tasks::Curves>& curves) {
  file.stream([&](io::OutputFile& to) {
    to.write(kCurveColumns);
    for (const tasks::Curves& of : curves) {
      for (const auto& [name, curve] :
           {std::pair{"roc", &of.roc}, {"precision_recall", &of.precision_recall}, {"reliability", &of.reliability}}) {
        for (size_t at = 0; at < curve->x.size(); ++at) {
          const std::optional<double> threshold = curve->threshold[at];
          to.write(fmt::format("{},{},{},{},{}\n", name, io::csv_text(of.label), curve->x[at], curve->y[at],
                               threshold ? fmt::format("{}", *threshold) : ""));
        }
      }
    }
  });
}

}  // namespace flashcaps::eval
