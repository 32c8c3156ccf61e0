#include "train/budget.h"

#include "base/errors.h"
#include "base/host.h"
#include "tasks/measured.h"
#include "train/stepper.h"

namespace flashcaps::train {
namespace {

// Ten epochs of a few hundred images are too few steps to learn from.
constexpr int64_t kUsualEpochs = 10;
constexpr int64_t kLeastUsualSteps = 200;
// On the features of a few dozen images, a head learns nothing more after these.
constexpr int64_t kMostEpochsOfAHead = 50;

// Left for the checkpoints along the way, and for a machine whose speed wavers.
constexpr double kReserve = 0.04;
constexpr double kSavedWeightsPerSecond = 15e6;
// For the report's pictures.
constexpr double kDrawingSeconds = 1;

}  // namespace

int64_t usual_steps(const Plan& plan, const config::Options& options) {
  const int64_t steps = std::max(kUsualEpochs * plan.steps_per_epoch(), kLeastUsualSteps);
  if (const tasks::MeasuredTask* task = plan.classifier.task->measured()) return task->usual_steps(steps);
  return options.views && options.unfreeze == 0 ? std::min(steps, kMostEpochsOfAHead * plan.steps_per_epoch()) : steps;
}

config::Options spend_time(const Start& start, config::Options options, at::Device device, const ProcessGroup& ranks,
                           const Stopwatch& since_start) {
  constexpr int64_t kMostViews = 4;
  // In passes of the backbone over the images. An epoch with a third of it learning costs two, and fewer than three
  // such epochs are not worth starting.
  constexpr double kPassesToUnfreeze = 8;
  constexpr double kMostShareOfTrials = 0.1;
  if (!options.time || options.cross_fit || !options.views || options.unfreeze > 0) return options;
  const Silence the_runs_own_plan_warns(true);
  Plan plan = make_plan(start, options, ranks);
  if (!keeps_features(plan, options, 0)) return options;
  require_memory(plan, device);
  initialise(plan, options.seed, device);
  const double seconds = options.time->seconds - since_start.seconds() - kDrawingSeconds;
  // The trials grow only while they cost next to nothing of the time that is left.
  double image_seconds = INFINITY;
  const Stopwatch trials;
  for (const int64_t images : {1, 1, 8, 8}) {
    if (trials.seconds() * static_cast<double>(images) >= kMostShareOfTrials * seconds) break;
    const data::Subset few = data::sample(plan.partition.train, images, 0);
    const Stopwatch trial;
    eval::evaluate(plan.classifier, few, {few.size(), device});
    image_seconds = std::min(image_seconds, trial.seconds() / static_cast<double>(few.size()));
  }
  const double passes = plan.ranks.from_leader(
      seconds / image_seconds / static_cast<double>(plan.partition.train.size() + plan.partition.val.size()));
  const int64_t blocks = std::ssize(plan.classifier.model->backbone->blocks);
  if (passes < kPassesToUnfreeze || blocks == 0) {
    options.views = std::clamp<int64_t>(static_cast<int64_t>(0.7 * passes), 1, kMostViews);
    return options;
  }
  options.backbone_precision = config::BackbonePrecision::kFp32;
  options.unfreeze = std::clamp<int64_t>(blocks / 3, 1, 4);
  options.head_steps =
      (usual_steps(plan, options) + plan.steps_per_epoch() - 1) / plan.steps_per_epoch() * plan.steps_per_epoch();
  return options;
}

int64_t count_steps(Plan& plan, const config::Options& options, at::Device device, const Stopwatch& since_start,
                    int64_t final_images) {
  if (options.steps) return *options.steps;
  if (options.epochs) return *options.epochs * plan.steps_per_epoch();
  if (!options.time) return usual_steps(plan, options);

  const auto [budget_text, budget] = *options.time;
  // On kept features the backbone is the cost, and the head's usual steps are cheap beside it. So they are never cut,
  // and one view has no more to teach.
  const bool trains_head_alone = options.views && options.unfreeze == 0 && keeps_features(plan, options, 0);
  if (plan.cross_folds || (trains_head_alone && options.views == 1)) return usual_steps(plan, options);
  Stepper stepper(plan, options, device);
  if (keeps_features(plan, options, 0)) keep_features(plan, options, device);
  const int64_t first = options.unfreeze > 0 ? options.head_steps : 0;
  // Steps follow one another, so that their batches are loaded ahead as in the run. They are the first of an endless
  // schedule, at a rate too small to diverge. A GPU takes several at once, the first of which warm it up.
  const auto seconds_per_image = [&](int64_t begin, int64_t end, double least_seconds) {
    int64_t taken = 0;
    const auto take_some = [&](eval::Tally& tally) {
      check_interrupt();
      do stepper.take(begin + taken++ % (end - begin), INT32_MAX);
      while (!stepper.should_synchronise());
      stepper.synchronise(tally);
    };
    eval::Tally warm_up;
    take_some(warm_up);
    eval::Tally timed;
    const Stopwatch trial;
    // Every rank must take the same steps, so the leader's clock decides for all.
    const auto needs_more = [&] {
      return plan.ranks.from_leader(timed.count() < 2 * plan.batch_size || trial.seconds() < least_seconds) == true;
    };
    while (needs_more()) take_some(timed);
    return trial.seconds() / static_cast<double>(timed.count());
  };
  const double head_seconds =
      first == 0 ? 0 : static_cast<double>(first * plan.batch_size) * seconds_per_image(0, first, 0);
  const double learning_seconds = seconds_per_image(first, INT32_MAX, std::min(0.025 * budget, 20.0));

  const data::Subset batch = data::sample(plan.partition.train, plan.rank_batch_size(), 0);
  const auto image_seconds = [&](const auto& features) {
    const eval::EvalOptions scoring{.batch_size = plan.rank_batch_size(), .device = device, .features = features};
    if (!device.is_cpu()) eval::evaluate(plan.classifier, batch, scoring);  // The first call chooses kernels.
    return median_seconds([&] { eval::evaluate(plan.classifier, batch, scoring); }, 1,
                          0.001 * std::min(budget, 600.0)) /
           static_cast<double>(batch.size());
  };
  const double validation =
      image_seconds(keeps_features(plan, options, first) ? plan.kept_features.lookup() : nullptr) *
      static_cast<double>(plan.ranks.count_of(plan.partition.val.size()));
  const double scoring = image_seconds(nullptr) * static_cast<double>(final_images);
  const double ending =
      validation + scoring + kDrawingSeconds + plan.classifier.model->parameters.count() / kSavedWeightsPerSecond;
  const double epoch_seconds = learning_seconds * static_cast<double>(plan.training.size()) + validation;
  const double epochs = (budget * (1 - kReserve) - since_start.seconds() - ending - head_seconds) / epoch_seconds;
  auto steps = static_cast<int64_t>(epochs * static_cast<double>(plan.steps_per_epoch()));
  // A head has soon learnt all that a few fixed views can teach.
  if (trains_head_alone)
    steps = std::clamp(steps, usual_steps(plan, options), 2 * *options.views * usual_steps(plan, options));
  if (steps < 1) warn(fmt::format("{} is too short for this model and data; taking one step", budget_text));
  return plan.ranks.from_leader(first + std::max<int64_t>(steps, 1));
}

}  // namespace flashcaps::train
