// What a run starts from. The data is read, which may choose the weights, and then the options are resolved.
#pragma once

#include "store/weights.h"
#include "train/process_group.h"

namespace flashcaps::train {

using Weights = std::optional<store::Weights>;

inline constexpr const char* kBestBackbone = "hf-hub:facebook/dinov2-small";
inline constexpr const char* kFromScratch =
    "to train from scratch on shrunken images, which is far less accurate, pass --weights none";

struct Start {
  std::shared_ptr<const data::Dataset> dataset;
  Weights weights;
  std::string reason;                  // Why the data chose them, or had to do without.
  std::vector<int64_t> started_folds;  // As in data::SplitRule.

  bool is_measured() const { return dataset && tasks::task_for(*dataset).is_measured; }
};

// None if the user leaves them to the data.
Weights named_weights(const config::Asked& asked);

// How to read a new run's data. Throws if no data could make the options right. If the weights are still open, the
// size suits photographs, which are then decoded only once.
data::LoadOptions reading_for(const config::Asked& asked, const Weights& named);

// Of a new run, and of one that goes on from its last model.
Start open_start(const config::Asked& asked);
Start reopen_start(const config::Asked& asked, const store::Classifier& checkpoint);

// `start` may still lack its data. Throws UsageError if the options do not fit the model or one another.
config::Options resolve(const config::Asked& asked, const Start& start);

// Decides what the options leave to the machine, so that config.json repeats the run from anywhere.
config::Options on_this_machine(config::Options options, at::Device device, const ProcessGroup& ranks = {});

// The size and fit of a new run's input. Throws if that would squeeze the images unasked.
data::Geometry choose_geometry(const data::Dataset& dataset, const config::Options& options, const Weights& weights);
// The same before any data is seen.
data::LoadOptions load_options(const config::Options& options, const Weights& weights);

// Of those that differ from their defaults, and yet cannot act as meant.
void warn_of_idle_options(const config::Options& options, const Start& start);

}  // namespace flashcaps::train
