#include "eval/evaluate.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "data/batches.h"

namespace flashcaps::eval {
namespace {

template <class Value>
void append(std::vector<Value>& values, const at::Tensor& tensor) {
  const at::Tensor dense = tensor.cpu().contiguous();
  values.insert(values.end(), dense.const_data_ptr<Value>(), dense.const_data_ptr<Value>() + dense.numel());
}

}  // namespace

at::Tensor Tally::sums_of(const at::Tensor& scores, const at::Tensor& labels,
                          const std::vector<models::LossTerm>& terms) {
  const int64_t count = labels.size(0);
  std::vector<at::Tensor> sums{labels.new_full({}, count, at::kDouble), (labels < 0).sum(at::kDouble),
                               (scores.argmax(1) == labels).sum(at::kDouble)};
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

void Evaluation::add(const store::Classifier& classifier, const data::Subset& subset, const EvalOptions& options) {
  const at::NoGradGuard no_grad;
  is_calibrated_ = classifier.calibration.has_value();
  const at::Tensor class_map = at::tensor(options.class_map).to(options.device);
  data::for_each_batch(
      subset, options.batch_size, classifier.preprocessing, options.device, [&](const data::Batch& batch) {
        const at::Tensor labels = classifier.task->targets(
            options.class_map.empty() ? batch.labels : class_map.index_select(0, batch.labels));
        const store::Verdict verdict = classifier.judge(features_of(*classifier.model, *subset.split, batch, options));
        const models::Output& output = verdict.output;
        const auto terms = classifier.model->losses(output, batch.images, labels, 1);
        tally_.add(Tally::sums_of(output.scores, labels, terms), terms);
        append(scores_, verdict.ranking());
        append(targets_, labels);
        options.after_batch();
      });
}

Evaluation Evaluation::joined(const std::vector<Json>& parts) {
  Evaluation all;
  for (const Json& part : parts) {
    all.tally_.add(Tally::from_json(part["tally"]));
    all.scores_.insert(all.scores_.end(), part["scores"].begin(), part["scores"].end());
    all.targets_.insert(all.targets_.end(), part["targets"].begin(), part["targets"].end());
  }
  return all;
}

Evaluation evaluate(const store::Classifier& classifier, const data::Subset& subset, const EvalOptions& options) {
  Evaluation evaluation;
  evaluation.add(classifier, subset, options);
  return evaluation;
}

}  // namespace flashcaps::eval
