#include "eval/evaluate.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "base/progress.h"
#include "tasks/losses.h"

namespace flashcaps::eval {

at::Tensor Tally::sums_of(const tasks::Task& task, const at::Tensor& scores, const at::Tensor& labels,
                          const std::vector<models::LossTerm>& terms) {
  const int64_t count = labels.size(0);
  std::vector<at::Tensor> sums{labels.new_full({}, count, at::kDouble)};
  if (task.kind.is_measured) {
    sums.resize(3, labels.new_zeros({}, at::kDouble));
  } else {
    sums.push_back((~tasks::is_labelled(labels)).sum(at::kDouble));
    sums.push_back((task.decide(scores) == labels).view({count, -1}).all(1).sum(at::kDouble));
  }
  for (const models::LossTerm& term : terms) sums.push_back(term.value.detach().to(at::kDouble) * count);
  return at::stack(sums);
}

void Tally::add(const at::Tensor& sums, const std::vector<models::LossTerm>& terms) {
  const at::Tensor on_host = sums.cpu();
  const double* value = on_host.const_data_ptr<double>();
  for (int64_t* total : {&count_, &unlabelled_, &correct_}) *total += std::llround(*value++);
  for (const models::LossTerm& term : terms) term_sums_[term.name] += *value++;
}

void Tally::add(const Tally& other) {
  count_ += other.count_;
  unlabelled_ += other.unlabelled_;
  correct_ += other.correct_;
  for (const auto& [name, sum] : other.term_sums_) term_sums_[name] += sum;
}

double Tally::accuracy() const {
  return static_cast<double>(correct_) / static_cast<double>(std::max<int64_t>(1, count_ - unlabelled_));
}

double Tally::loss() const {
  double total = 0;
  for (const auto& [name, sum] : term_sums_) total += sum;
  return mean(total);
}

std::map<std::string, double> Tally::terms() const {
  std::map<std::string, double> means;
  for (const auto& [name, sum] : term_sums_) means[name] = mean(sum);
  return means;
}

Tally Tally::from_json(const Json& saved) {
  Tally tally;
  saved.at("count").get_to(tally.count_);
  tally.unlabelled_ = saved.value("unlabelled", int64_t{0});
  saved.at("correct").get_to(tally.correct_);
  saved.at("sums").get_to(tally.term_sums_);
  return tally;
}

Evaluation::Evaluation(const store::Classifier& classifier, const std::vector<data::Subset>& subsets,
                       const EvalOptions& options) {
  const at::NoGradGuard no_grad;
  const tasks::Task& task = *classifier.task;
  outcomes_ = task.outcomes(classifier.calibration.has_value(), data::groups_of(subsets));
  outcomes_.variance_factor = options.variance_factor();
  const at::Tensor class_map =
      options.class_map.empty() ? at::Tensor() : at::tensor(options.class_map).to(options.device);
  Progress progress("scoring image", 0, data::size_of(subsets), options.shows_progress ? 2 : INFINITY);
  for (const data::Subset& subset : subsets) {
    data::for_each_batch(
        subset, options.batch_size, classifier.preprocessing, options.device, [&](const data::Batch& batch) {
          const at::Tensor labels = task.targets(batch.labels, class_map);
          const store::Verdict verdict = classifier.judge(features_of(classifier, *subset.split, batch, options), {},
                                                          stored_logits(classifier, *subset.split, batch, options));
          const auto terms = classifier.model->losses(verdict.output, batch.images, labels, 1);
          tally_.add(Tally::sums_of(task, verdict.output.scores, labels, terms), terms);
          outcomes_.add(verdict.ranking, labels, verdict.predicted);
          if (options.on_verdict) options.on_verdict(verdict);
          options.after_batch();
          if (options.shows_progress) progress.advance(tally_.count());
        });
  }
}

Evaluation Evaluation::joined(const std::vector<Json>& parts) {
  Evaluation all;
  for (const Json& part : parts) {
    all.tally_.add(Tally::from_json(part["tally"]));
    all.outcomes_.add(nlohmann::json(part["outcomes"]).get<tasks::Outcomes>());
  }
  return all;
}

}  // namespace flashcaps::eval
