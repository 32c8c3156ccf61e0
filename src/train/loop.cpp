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

class Loop {
 public:
  Loop(Plan& plan, const Settings& settings, at::Device device, const RunFolder* folder)
      : plan_(plan),
        device_(device),
        folder_(folder),
        steps_(settings.integer("steps")),
        best_column_(plan.classifier.classes.empty() ? "val_loss" : "val_" + settings.text("best_metric")),
        stepper_(plan, settings, device) {
    if (folder != nullptr && std::filesystem::exists(folder->path() / kStateFile)) restore(folder->path() / kStateFile);
    if (!plan.team.alone()) follow_leader();
  }

  Outcome run(const std::function<bool()>& should_stop) {
    // Several ranks stop only where they can agree to, which is when they settle.
    const auto check_stop = [&] {
      check_interrupt();
      if (plan_.team.alone() && should_stop()) throw Interrupted();
    };
    if (finished()) return {step_, true, earlier_seconds_, best_};
    Progress progress("step", step_, steps_);
    double images = 0;
    try {
      while (!finished()) {
        check_stop();
        if (epoch_is_over()) {
          progress.print(close_epoch(check_stop));
        } else {
          const int64_t images_before = tally_.count();
          do {
            stepper_.take(step_++, steps_);
          } while (!stepper_.should_settle() && !at_epoch_end());
          if (stepper_.settle(tally_, should_stop())) throw Interrupted();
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
    plan_.team.gather(nullptr);  // A launcher may end the leader as soon as another rank exits.
    return {step_, finished(), seconds(), best_};
  }

 private:
  bool at_epoch_end() const { return step_ == steps_ || step_ % plan_.steps_per_epoch() == 0; }
  // Closing an epoch empties the tally.
  bool epoch_is_over() const { return tally_.count() > 0 && at_epoch_end(); }
  bool finished() const { return step_ >= steps_ && tally_.count() == 0; }
  double seconds() const { return earlier_seconds_ + sitting_.seconds(); }
  nn::NamedTensors weights() const { return plan_.classifier.model->parameters.tensors(); }

  // Validates, adds the epoch's row of metrics, and returns it as a line to print.
  std::string close_epoch(const std::function<void()>& check_stop) {
    const int64_t epoch = (step_ - 1) / plan_.steps_per_epoch() + 1;
    Json row{{"epoch", epoch}, {"step", step_}, {"lr", stepper_.rate(step_ - 1, steps_)}, {"loss", tally_.loss()}};
    row.update(tally_.terms());
    std::string line = fmt::format("epoch {}  loss {:.4f}", epoch, tally_.loss());
    const bool labelled = !plan_.classifier.classes.empty();
    if (labelled) {
      row["accuracy"] = tally_.accuracy();
      line += fmt::format("  accuracy {:.2f}%", 100 * tally_.accuracy());
    }
    const bool validated = plan_.division.val.size() > 0;
    if (validated) {
      const auto own = plan_.team.share_of(plan_.division.val.rows);
      Evaluation val = evaluate(plan_.classifier, {plan_.division.val.split, {own.begin(), own.end()}},
                                {plan_.rank_batch_size(), device_, {}, check_stop, &plan_.kept_features});
      val.gather(plan_.team);
      if (!std::isfinite(val.loss())) throw_diverged("the validation loss is", step_);
      row["val_loss"] = val.loss();
      if (labelled) {
        const Metrics metrics = val.metrics();
        row.update({{"val_accuracy", metrics.accuracy},
                    {"val_balanced_accuracy", metrics.balanced_accuracy},
                    {"val_f1", metrics.f1},
                    {"val_auc", metrics.auc ? Json(*metrics.auc) : Json()}});
      }
      line += labelled ? fmt::format("  validation {:.2f}%", 100 * row["val_accuracy"].get<double>())
                       : fmt::format("  validation loss {:.4f}", val.loss());
    }
    row["seconds"] = seconds();
    metrics_.push_back(row);
    tally_ = {};

    // The loss breaks ties.
    const auto rank = [&](const Json& of) {
      const Json& metric = of[best_column_];
      return std::pair{best_column_ == "val_loss" || metric.is_null() ? 0 : metric.get<double>(),
                       -of["val_loss"].get<double>()};
    };
    if (!validated || best_.is_null() || rank(row) > rank(best_)) {
      best_ = row;
      if (validated && folder_ != nullptr) {
        for (const auto& [name, tensor] : weights()) unsaved_best_[name] = tensor.clone();
      }
    }
    return line;
  }

  // Weights can be finite and yet so large that the next loss is not.
  void require_sound_weights() const {
    const data::Subset probe = data::sample(plan_.division.train, 2, 0);
    const auto finite = [](const auto& named) { return std::isfinite(named.second.sum().template item<double>()); };
    if (!std::ranges::all_of(weights(), finite) ||
        !std::isfinite(evaluate(plan_.classifier, probe, {2, device_}).loss())) {
      throw_diverged("the loss is", step_);
    }
  }

  // The state goes last. A crash in between resumes from the earlier state, which leads to the same files again.
  void save() {
    if (folder_ == nullptr) return;
    const Stopwatch saving;
    require_sound_weights();
    const io::TensorFile last = plan_.classifier.to_file(weights(), step_);
    if (!best_.contains("val_loss")) {
      io::write_safetensors(folder_->path() / kBestModelFile, last);
    } else if (!unsaved_best_.empty()) {
      io::write_safetensors(folder_->path() / kBestModelFile, plan_.classifier.to_file(unsaved_best_, best_["step"]));
      unsaved_best_.clear();
    }
    io::write_safetensors(folder_->path() / kLastModelFile, last);
    folder_->write_metrics(metrics_);

    io::TensorFile state{stepper_.state(), file_stamp("state", kRunFormat)};
    state.metadata["progress"] = to_text(position());
    io::write_safetensors(folder_->path() / kStateFile, state);
    save_interval_ = kWorkPerSave * saving.seconds();
    since_save_ = {};
  }

  Json position() const {
    return {{"step", step_},       {"seconds", seconds()}, {"data", data_fingerprint()}, {"tally", tally_.to_json()},
            {"metrics", metrics_}, {"best", best_}};
  }

  void go_to(const Json& position) {
    step_ = position.at("step");
    earlier_seconds_ = position.at("seconds");
    tally_ = Tally::from_json(position.at("tally"));
    metrics_ = position.at("metrics");
    best_ = position.at("best");
  }

  // So the other ranks need not see the leader's files.
  void follow_leader() {
    const std::vector<Json> positions = plan_.team.gather(position());
    for (size_t rank = 1; rank < positions.size(); ++rank) {
      if (positions[rank]["data"] != positions[0]["data"])
        throw Error("ranks 0 and {} have different images or labels", rank);
    }
    if (!plan_.team.leads()) go_to(positions.front());
    const nn::NamedTensors state = stepper_.state();
    const auto tensors = std::views::values(state);
    plan_.team.copy_from_leader({tensors.begin(), tensors.end()});
  }

  void restore(const io::Path& path) {
    io::TensorFile state = io::read_safetensors(path);
    require_stamp(path, state, "state", kRunFormat);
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
      // Kept features were computed before this, from the weights as they are now.
      if (!plan_.kept_features.empty() && plan_.transfer.frozen.contains(name) && !tensor.cpu().equal(saved))
        throw Error("the frozen weights have changed since {} was saved", path.string());
      tensor.copy_(saved);
    }
    note(finished() ? "the run has already finished" : fmt::format("resuming after step {}", step_));
  }

  // Of the images that it learns and validates on, and their labels.
  std::string data_fingerprint() const {
    Random hash(0);
    for (const data::Subset* subset : {&plan_.division.train, &plan_.division.val, &plan_.training.extra}) {
      for (const int64_t row : subset->rows) {
        const data::Sample& sample = subset->split->samples[row];
        hash = hash[static_cast<int64_t>(sample.facts().digest)][sample.label];
      }
    }
    return fmt::format("{:016x}", hash.bits());
  }

  Plan& plan_;
  at::Device device_;
  const RunFolder* folder_;
  int64_t steps_;
  std::string best_column_;
  Stepper stepper_;

  int64_t step_ = 0;  // Steps taken.
  Tally tally_;       // Of the epoch under way.
  Json metrics_ = Json::array();
  Json best_;
  nn::NamedTensors unsaved_best_;

  double earlier_seconds_ = 0;
  Stopwatch sitting_;
  Stopwatch since_save_;
  double save_interval_ = kFirstSaveSeconds;
};

}  // namespace

Outcome run_training(Plan& plan, const Settings& settings, at::Device device, const RunFolder* folder,
                     const std::function<void()>& on_accepted, const std::function<bool()>& should_stop) {
  Loop loop(plan, settings, device, folder);
  on_accepted();
  return loop.run(should_stop);
}

}  // namespace flashcaps::train
