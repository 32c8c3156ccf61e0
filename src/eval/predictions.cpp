#include "eval/predictions.h"

#include <fmt/ranges.h>

#include <numeric>
#include <ranges>
#include <regex>

#include "data/reader/table.h"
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
  options.shows_progress = true;
  Predictions all{classifier.classes(), Evaluation(classifier, subsets, options).outcomes()};
  for (const data::Subset& subset : subsets) {
    for (const data::Sample& sample : subset.samples()) {
      all.paths.push_back(dataset.name_of(sample));
      all.units.push_back(sample.key);
      all.samples.push_back(sample.number);
    }
  }
  return all;
}

void Predictions::add(const Predictions& more) {
  classes = more.classes;
  samples.insert(samples.end(), more.samples.begin(), more.samples.end());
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

Predictions read_predictions(const io::Path& file, bool has_several_labels) {
  const io::Bytes text = io::map_text(file);
  io::CsvReader rows(text.view, ',');
  std::vector<std::string_view> cells;
  if (!text.view.starts_with(kPredictionColumns) || !rows.next(cells) || cells.size() < 4)
    throw Error("{} is not a table of predictions", file.string());
  Predictions all;
  tasks::Outcomes& outcomes = all.outcomes;
  outcomes = {std::ssize(cells) - 3, has_several_labels, io::csv_value(cells[3]).starts_with("p_")};
  for (const std::string_view cell : std::span(cells).subspan(3))
    all.classes.push_back(io::csv_value(cell).substr(io::csv_value(cell).find('_') + 1));
  const auto labels_in = [&](std::string_view cell) {
    const std::string names = data::value_in(cell);
    tasks::Outcomes::Labels labels;
    for (int32_t label = 0; label < outcomes.classes; ++label) {
      const std::string& name = all.classes[label];
      if (has_several_labels ? ('|' + names + '|').find('|' + name + '|') != std::string::npos : names == name)
        labels.push_back(label);
    }
    return labels;
  };
  while (rows.next(cells)) {
    if (cells.size() != all.classes.size() + 3 || (!has_several_labels && labels_in(cells[1]).empty()))
      throw Error("{}, line {}, is not as flashcaps wrote it", file.string(), rows.line());
    outcomes.truth.push_back(labels_in(cells[1]));
    outcomes.predicted.push_back(labels_in(cells[2]));
    for (const std::string_view cell : std::span(cells).subspan(3))
      outcomes.ranking.push_back(static_cast<float>(outcomes.ranking_of(data::number_in(cell).value_or(0))));
  }
  return all;
}

io::Output predictions_output(const io::Path& path) {
  const auto wrote = [](const io::Path& file) {
    static const std::regex of_measured_task(R"(^path,truth,(anomaly_score,|share_|.{1,300}_low"?,))");
    return (starts_with(kPredictionColumns)(file) && !starts_with(kSuspectColumns)(file)) ||
           std::regex_search(std::string(io::map_file(file).view.substr(0, 1000)), of_measured_task);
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
