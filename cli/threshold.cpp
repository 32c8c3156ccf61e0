#include "command.h"

namespace flashcaps::cli {

void add_threshold(CLI::App& app) {
  const auto request = std::make_shared<api::ThresholdRequest>();
  const auto show = [](const api::ThresholdResult& result) {
    for (const auto& [label, threshold, sensitivity, specificity] : result.thresholds) {
      print("{} from a probability of {:.4g}: sensitivity {}, specificity {}\n", label, threshold, percent(sensitivity),
            percent(specificity));
    }
    print("those are of the {} validation images that chose it; stored in {}\n", result.count, result.model.string());
  };
  CLI::App* command = add_command(
      app, "threshold", "Choose and store a threshold for a wanted sensitivity or specificity",
      [request] { return api::choose_thresholds(*request); }, show);
  command->add_option("MODEL", request->model, "A .safetensors file or a run folder")->required();
  command->add_option("--data", request->data, "The data set whose validation images choose it")->required();
  command->add_option("--sensitivity", request->sensitivity,
                      "The share of the class's new images to find, such as 0.95");
  command->add_option("--specificity", request->specificity, "The share of the other new images to clear");
  command->add_option("--label", request->label, "The positive one of two classes; of several labels, by default each");
  command->add_option("--out", request->out, "A new model file; by default the model itself is changed");
  add_reading_options(*command, request->reading);
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
