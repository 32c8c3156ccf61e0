#include "eval/measurement.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/progress.h"
#include "io/csv.h"
#include "ops/support.h"

namespace flashcaps::eval {

Measurement Measurement::of(const store::Classifier& classifier, const data::Dataset& dataset,
                            const std::vector<data::Subset>& subsets, const EvalOptions& options) {
  const at::NoGradGuard no_grad;
  const tasks::MeasuredTask& task = *classifier.task->measured();
  Measurement all{.task = classifier.task, .variance_factor = options.variance_factor()};
  Progress progress("scoring image", 0, data::size_of(subsets), 2);
  for (const data::Subset& subset : subsets) {
    classifier.preprocessing.require_channels(dataset, subset);
    const auto score = [&](const data::Batch& batch) {
      const tasks::Readings readings = classifier
                                           .judge(features_of(classifier, *subset.split, batch, options), {},
                                                  stored_logits(classifier, *subset.split, batch, options))
                                           .readings()
                                           .cpu();
      const size_t first = all.tallies.size(), count = first + batch.rows.size();
      all.tallies.resize(count);
      all.units.resize(count);
      all.rows.resize(count);
      all.summaries.resize(count);
      ops::parallel_for(std::ssize(batch.rows), [&](int64_t begin, int64_t end) {
        for (int64_t at = begin; at < end; ++at) {
          const data::Sample& sample = subset.split->samples[batch.rows[at]];
          const tasks::Prediction answer =
              task.answer(readings.rows(at, 1), {sample.facts().height, sample.facts().width}, 0);
          all.tallies[first + at] = task.tally(readings[at], *dataset.targets(), sample);
          all.units[first + at] = sample.key;
          all.summaries[first + at] = answer.summary();
          auto& row = all.rows[first + at] = answer.cells();
          row.insert(row.begin(), {{"path", dataset.name_of(sample)}, {"truth", dataset.label_text(sample)}});
        }
      });
      progress.advance(std::ssize(all.tallies));
      options.after_batch();
    };
    data::for_each_batch(subset, classifier.batch_size_within(options.batch_size), classifier.preprocessing,
                         options.device, score);
  }
  return all;
}

void Measurement::add(const Measurement& more) {
  task = more.task;
  variance_factor = more.variance_factor;
  std::ranges::copy(more.tallies, std::back_inserter(tallies));
  std::ranges::copy(more.units, std::back_inserter(units));
  std::ranges::copy(more.rows, std::back_inserter(rows));
  std::ranges::copy(more.summaries, std::back_inserter(summaries));
}

tasks::Figures Measurement::figures() const {
  return task->measured()->figures(at::stack(tallies), units, variance_factor);
}

Json Measurement::by_column() const {
  Json table;
  for (const auto& row : rows) {
    for (size_t at = 0; at < row.size(); ++at)
      table[row[at].first].push_back(at < 2 ? Json(row[at].second) : Json::parse(row[at].second));
  }
  return table;
}

void Measurement::write(const io::Output& file) const {
  file.stream([&](io::OutputFile& to) {
    to.write(fmt::format("{}\n", fmt::join(std::views::keys(rows.front()) | std::views::transform(io::csv_text), ",")));
    for (const auto& row : rows) {
      // A number that starts with a minus is no formula.
      const std::string& truth = row[1].second;
      const bool is_number = truth.find_first_not_of("0123456789.e-") == std::string::npos;
      to.write(fmt::format("{},{},{}\n", io::csv_text(row[0].second), is_number ? truth : io::csv_text(truth),
                           fmt::join(std::views::values(row) | std::views::drop(2), ",")));
    }
  });
}

}  // namespace flashcaps::eval
