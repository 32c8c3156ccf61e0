#include "train/loop.h"

#include <ATen/ATen.h>

#include <ranges>

#include "base/errors.h"
#include "base/host.h"
#include "base/progress.h"
#include "train/stepper.h"

namespace flashcaps::train {
namespace {

// Checkpoints follow the clock, so that they cost about 1% whatever the model's size. They change no result.
constexpr double kFirstSaveSeconds = 1;
constexpr double kWorkPerSave = 100;

// An epoch's metric, and its negated loss, which breaks ties and decides alone where the metric is missing.
using Merit = std::pair<double, double>;

class Loop {
 public:
  Loop(Plan& plan, const config::Options& options, at::Device device, const store::RunFolder* folder)
      : plan_(plan),
        device_(device),
        folder_(folder),
        steps_(options.steps.value_or(0)),
        options_(options),
        stepper_(plan, options, device) {
    if (folder != nullptr && std::filesystem::exists(folder->path() / store::kStateFile))
      restore(folder->path() / store::kStateFile);
    if (!plan.ranks.alone()) follow_leader();
    if (!finished() && keeps_features(plan, options, std::max<int64_t>(step_ - 1, 0)))
      keep_features(plan, options, device);
    // A run that resumes finds the same again.
    if (!finished() && plan.cross_folds) {
      CrossFitted fitted = cross_fit(plan, options);
      held_out_logits_ = std::move(fitted.held_out_logits);
      plan.classifier.learning_curve = std::move(fitted.learning_curve);
    }
    if (!held_out_logits_.empty())
      stand_in_for_validation(plan, held_out_logits_[std::max<int64_t>(step_ - 1, 0) / plan.steps_per_epoch()]);
  }

  Outcome run(const std::function<bool()>& should_stop, const store::EpochVisitor& on_epoch) {
    // Several ranks stop only where they can agree to, which is when they synchronise.
    const auto check_stop = [&] {
      check_interrupt();
      if (plan_.ranks.alone() && should_stop()) throw Interrupted();
    };
    if (finished()) return {step_, true, earlier_seconds_, best_, selection_bias()};
    Progress progress("step", step_, steps_);
    double images = 0;
    try {
      consider_first_weights(progress, check_stop);
      while (!finished()) {
        check_stop();
        if (epoch_is_over()) {
          progress.print(close_epoch(check_stop));
          if (step_ < steps_ && is_out_of_patience()) end_early(progress);
          if (on_epoch && tell(on_epoch) && step_ < steps_ && !has_ended_early_) end_early(progress);
        } else {
          const int64_t images_before = tally_.count();
          do {
            stepper_.take(step_++, steps_);
          } while (!stepper_.should_synchronise() && !at_epoch_end());
          if (stepper_.synchronise(tally_, should_stop())) throw Interrupted();
          images += static_cast<double>(tally_.count() - images_before);
          progress.advance(step_,
                           fmt::format("loss {:.4f}  {:.0f} images/s", tally_.loss(), images / progress.seconds()));
        }
        if (step_ < steps_ && since_save_.seconds() > save_interval_) save();
      }
    } catch (const Interrupted&) {
      progress.print("stopping; saving the run");
    }
    save();
    plan_.ranks.gather(nullptr);  // A launcher may end the leader as soon as another rank exits.
    return {step_, finished(), seconds(), best_, selection_bias()};
  }

 private:
  bool at_epoch_end() const { return step_ == steps_ || step_ % plan_.steps_per_epoch() == 0; }
  // Closing an epoch empties the tally.
  bool epoch_is_over() const { return tally_.count() > 0 && at_epoch_end(); }
  bool finished() const { return has_ended_early_ || (step_ >= steps_ && tally_.count() == 0); }
  double seconds() const { return earlier_seconds_ + since_resuming_.seconds(); }
  nn::NamedTensors weights() const { return plan_.classifier.model->parameters.tensors(); }

  // Blocks that have yet to unfreeze get their turn, and their full patience.
  bool is_out_of_patience() const {
    if (!options_.patience || !best_ || !best_->val_loss) return false;
    const int64_t unfrozen = options_.unfreeze > 0 ? options_.head_steps / plan_.steps_per_epoch() : 0;
    return metrics_.back().epoch - std::max(best_->epoch, unfrozen) >= *options_.patience;
  }

  void end_early(Progress& progress) {
    has_ended_early_ = true;
    progress.print(fmt::format("ending early, after epoch {}", metrics_.back().epoch));
  }

  // A failure in the user's code must not cost the run.
  bool tell(const store::EpochVisitor& on_epoch) {
    try {
      return on_epoch(metrics_.back());
    } catch (...) {
      save();
      throw;
    }
  }

  // Validates, adds the epoch's row of metrics, and returns it as a line to print.
  std::string close_epoch(const std::function<void()>& check_stop) {
    const tasks::Task& task = *plan_.classifier.task;
    store::EpochMetrics row{(step_ - 1) / plan_.steps_per_epoch() + 1, step_, stepper_.lr(step_ - 1, steps_),
                            tally_.loss(), tally_.terms()};
    std::string line = fmt::format("epoch {}  loss {:.4f}", row.epoch, row.loss);
    if (task.answers_with_classes())
      line += fmt::format("  accuracy {:.2f}%", 100 * row.accuracy.emplace(tally_.accuracy()));
    Merit merit;
    if (plan_.partition.val.size() > 0) merit = add_validation(row, line, check_stop);
    if (plan_.is_cross_validated()) add_cross_validation(row, line);
    row.seconds = seconds();
    metrics_.push_back(row);
    tally_ = {};
    if (plan_.partition.val.size() == 0 || !best_ || merit > best_merit_ || is_good_last_epoch(merit))
      keep_as_best(row, merit);
    return line;
  }

  // The last weights have had the whole schedule, and the best of many epochs on a few images is mostly chance. So an
  // earlier epoch stays only if it leads by two standard errors.
  bool is_good_last_epoch(const Merit& merit) const {
    if (step_ < steps_ || !best_ || best_->epoch == 0) return false;
    const auto images = static_cast<double>(plan_.partition.val.size());
    if (options_.best_metric == config::BestMetric::kLoss || !best_->val_accuracy) {
      constexpr double kSpreadOfLosses = 2;  // Relative to their mean.
      return best_merit_.second - merit.second < 2 * kSpreadOfLosses * std::abs(best_merit_.second) / std::sqrt(images);
    }
    const double share = (best_merit_.first * images + 2) / (images + 4);
    return best_merit_.first - merit.first < 2 * std::sqrt(share * (1 - share) / images);
  }

  // A run that takes over a whole model keeps it, as epoch 0, until an epoch does better.
  void consider_first_weights(Progress& progress, const std::function<void()>& check_stop) {
    const auto& layers = plan_.classifier.transferred;
    if (step_ > 0 || best_ || !layers || !layers->started.empty() || plan_.classifier.task->kind.is_judged_by_probes ||
        plan_.partition.val.size() == 0)
      return;
    store::EpochMetrics row;
    std::string line = "the first weights";
    const Merit merit = add_validation(row, line, check_stop);
    keep_as_best(row, merit);
    progress.print(line);
  }

  void keep_as_best(const store::EpochMetrics& row, const Merit& merit) {
    best_ = row;
    best_merit_ = merit;
    if (!row.val_loss || folder_ == nullptr) return;
    for (const auto& [name, tensor] : weights())
      unsaved_best_[name] = plan_.transfer.frozen.contains(name) ? tensor : tensor.clone();
  }

  Merit add_validation(store::EpochMetrics& row, std::string& line, const std::function<void()>& check_stop) const {
    const eval::Evaluation val = validate(check_stop);
    return add_scores(row, line, "validation", val.loss(), val.metrics());
  }

  // It chooses no epoch, so that its last score is an honest one.
  void add_cross_validation(store::EpochMetrics& row, std::string& line) {
    const tasks::Task& task = *plan_.classifier.task;
    const at::Tensor& logits = held_out_logits_.at(row.epoch - 1);
    const data::Subset images = stand_in_for_validation(plan_, logits);
    const at::Tensor targets = task.targets(data::labels_at(*images.split, images.rows), {});
    tasks::Outcomes outcomes = task.outcomes(false, {});
    if (task.answers_with_classes()) outcomes.add(task.scores_of(logits), targets, task.decide(task.scores_of(logits)));
    add_scores(row, line, "cross-validation", task.cross_entropy(logits, targets, 0).item<double>(),
               outcomes.size() > 0 ? std::optional(tasks::measure(outcomes, false)) : std::nullopt);
  }

  Merit add_scores(store::EpochMetrics& row, std::string& line, const char* of_what, double loss,
                   const std::optional<tasks::Metrics>& metrics) const {
    row.val_loss = loss;
    line += metrics ? fmt::format("  {} {:.2f}%", of_what, 100 * metrics->accuracy)
                    : fmt::format("  {} loss {:.4f}", of_what, loss);
    if (!metrics) return merit_of(row);
    row.val_accuracy = metrics->accuracy;
    row.val_average_precision = metrics->mean_average_precision;
    // The means over the classes that have images choose, though only those over all classes are shown.
    std::tie(row.val_balanced_accuracy, row.val_f1, row.val_auc) =
        std::tie(metrics->balanced_accuracy, metrics->f1, metrics->auc);
    const Merit merit = merit_of(row);
    row.val_balanced_accuracy = metrics->named("balanced_accuracy");
    row.val_f1 = metrics->named("macro_f1");
    row.val_auc = metrics->named("roc_auc");
    return merit;
  }

  // On the images of all ranks.
  eval::Evaluation validate(const std::function<void()>& check_stop) const {
    const auto own = plan_.ranks.shard_of(plan_.partition.val.rows);
    eval::Evaluation val =
        eval::evaluate(plan_.classifier, {plan_.partition.val.split, {own.begin(), own.end()}},
                       {plan_.rank_batch_size(),
                        device_,
                        {},
                        check_stop,
                        keeps_features(plan_, options_, step_ - 1) ? plan_.kept_features.lookup() : nullptr});
    if (!plan_.ranks.alone()) val = eval::Evaluation::joined(plan_.ranks.gather(val.to_json()));
    if (!std::isfinite(val.loss())) throw_diverged("the validation loss is", step_);
    return val;
  }

  Merit merit_of(const store::EpochMetrics& of) const {
    const std::array by_choice{of.val_accuracy, of.val_balanced_accuracy, of.val_f1,
                               of.val_auc,      std::optional<double>(),  of.val_average_precision};
    return {by_choice[static_cast<size_t>(options_.best_metric)].value_or(0), -of.val_loss.value_or(0)};
  }

  double selection_bias() const {
    if (!best_ || !best_->val_accuracy || best_->epoch == 0) return 0;
    double excess = 0;
    const auto later = std::span(metrics_).subspan(best_->epoch - 1);
    for (const store::EpochMetrics& row : later) excess += *best_->val_accuracy - row.val_accuracy.value_or(0);
    return std::max(0.0, excess / static_cast<double>(later.size()));
  }

  // Weights can be finite and yet so large that the next loss is not.
  void require_sound_weights() const {
    const data::Subset probe = data::sample(plan_.partition.train, 2, 0);
    const auto finite = [](const auto& named) { return std::isfinite(named.second.sum().template item<double>()); };
    if (!std::ranges::all_of(weights(), finite) ||
        !std::isfinite(eval::evaluate(plan_.classifier, probe, {2, device_}).loss())) {
      throw_diverged("the loss is", step_);
    }
  }

  // The state goes last. A crash in between resumes from the earlier state, which leads to the same files again.
  void save() {
    if (folder_ == nullptr) return;
    const Stopwatch saving;
    require_sound_weights();
    const io::TensorFile last = plan_.classifier.to_file(weights(), step_);
    if (!best_ || !best_->val_loss) {
      io::write_safetensors(folder_->path() / store::kBestModelFile, last);
    } else if (!unsaved_best_.empty()) {
      io::write_safetensors(folder_->path() / store::kBestModelFile,
                            plan_.classifier.to_file(unsaved_best_, best_->step));
      unsaved_best_.clear();
    }
    io::write_safetensors(folder_->path() / store::kLastModelFile, last);
    folder_->write_metrics(metrics_);

    io::TensorFile state{stepper_.state(), store::file_stamp("state", store::kRunFormat)};
    state.metadata["progress"] = to_text(position());
    io::write_safetensors(folder_->path() / store::kStateFile, state);
    save_interval_ = kWorkPerSave * saving.seconds();
    since_save_ = {};
  }

  Json position() const {
    return {
        {"step", step_},       {"seconds", seconds()}, {"data", data_fingerprint()},      {"tally", tally_.to_json()},
        {"metrics", metrics_}, {"best", best_},        {"ended_early", has_ended_early_}, {"merit", best_merit_}};
  }

  void go_to(const Json& position) {
    step_ = position.at("step");
    has_ended_early_ = position.value("ended_early", false);
    earlier_seconds_ = position.at("seconds");
    tally_ = eval::Tally::from_json(position.at("tally"));
    position.at("metrics").get_to(metrics_);
    if (!position.at("best").is_null()) position.at("best").get_to(best_.emplace());
    if (best_) best_merit_ = position.value("merit", merit_of(*best_));
  }

  // So the other ranks need not see the leader's files.
  void follow_leader() {
    const std::vector<Json> positions = plan_.ranks.gather(position());
    for (size_t rank = 1; rank < positions.size(); ++rank) {
      if (positions[rank]["data"] != positions[0]["data"])
        throw Error("ranks 0 and {} have different images or labels", rank);
    }
    if (!plan_.ranks.is_leader()) go_to(positions.front());
    const nn::NamedTensors state = stepper_.state();
    const auto tensors = std::views::values(state);
    plan_.ranks.copy_from_leader({tensors.begin(), tensors.end()});
  }

  void restore(const io::Path& path) {
    io::TensorFile state = io::read_safetensors(path);
    store::require_stamp(path, state, "state", store::kRunFormat);
    try {
      const Json saved = Json::parse(state.metadata["progress"]);
      if (saved.at("data") != data_fingerprint()) throw Error("the data has changed since {} was saved", path.string());
      go_to(saved);
    } catch (const Json::exception&) {
      throw Error("{} is damaged: its metadata is malformed", path.string());
    }
    for (const auto& [name, tensor] : stepper_.state()) {
      const at::Tensor& saved = state.tensors[name];
      if (!saved.defined() || saved.sizes() != tensor.sizes()) {
        throw Error("{} does not fit the run's config.json: {} differs", path.string(), name);
      }
      tensor.copy_(saved);
    }
    note(finished() ? "the run has already finished" : fmt::format("resuming after step {}", step_));
  }

  // Of the images that it learns and validates on, and their labels.
  std::string data_fingerprint() const {
    Random hash(0);
    for (const data::Subset* subset : {&plan_.partition.train, &plan_.partition.val, &plan_.training.extra}) {
      for (const int64_t row : subset->rows) {
        const data::Sample& sample = subset->split->samples[row];
        hash = hash[static_cast<int64_t>(sample.facts().digest)][sample.label];
        if (const auto& targets = subset->split->targets)
          hash = hash[static_cast<int64_t>(targets->digest(sample.list))];
        if (!subset->split->lists) continue;
        for (const int32_t label : subset->split->labels_of(sample)) hash = hash[label];
      }
    }
    return fmt::format("{:016x}", hash.bits());
  }

  Plan& plan_;
  at::Device device_;
  const store::RunFolder* folder_;
  int64_t steps_;
  const config::Options& options_;
  Stepper stepper_;

  int64_t step_ = 0;  // Steps taken.
  bool has_ended_early_ = false;
  eval::Tally tally_;  // Of the epoch under way.
  std::vector<store::EpochMetrics> metrics_;
  std::optional<store::EpochMetrics> best_;
  Merit best_merit_;
  nn::NamedTensors unsaved_best_;
  std::vector<at::Tensor> held_out_logits_;  // As cross_fit() gives them.

  double earlier_seconds_ = 0;
  Stopwatch since_resuming_;
  Stopwatch since_save_;
  double save_interval_ = kFirstSaveSeconds;
};

}  // namespace

Outcome run_training(Plan& plan, const config::Options& options, at::Device device, const store::RunFolder* folder,
                     const LoopHooks& hooks) {
  Loop loop(plan, options, device, folder);
  hooks.on_accepted();
  return loop.run(hooks.should_stop, hooks.on_epoch);
}

}  // namespace flashcaps::train
