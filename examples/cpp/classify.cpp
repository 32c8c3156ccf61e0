// classify MODEL IMAGE...    Prints each image's label, its score and probability, and 1 if the image is unknown.
// The images are classified at once, a thread each.
#include <flashcaps/predictor.h>

#include <algorithm>
#include <future>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: classify MODEL IMAGE...");
  const flashcaps::Predictor predictor(argv[1]);
  std::vector<std::future<flashcaps::Prediction>> pending;
  for (const char* image : std::span(argv + 2, argv + argc))
    pending.push_back(std::async(std::launch::async, [&, image] { return predictor.predict_file(image); }));
  for (auto& future : pending) {
    const flashcaps::Prediction prediction = future.get();
    std::cout << prediction.label << '\t' << std::ranges::max(prediction.scores);
    if (prediction.unknown)
      std::cout << '\t' << std::ranges::max(prediction.probabilities) << '\t' << *prediction.unknown;
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
