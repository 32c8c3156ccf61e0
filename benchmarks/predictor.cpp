// flashcaps_predictor MODEL FOLDER    Prints the seconds that a loaded Predictor takes for the folder's files, in turn.
#include "flashcaps/predictor.h"

#include <chrono>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: flashcaps_predictor MODEL FOLDER");
  const flashcaps::Predictor predictor(argv[1]);
  predictor.predict_pixels(std::vector<uint8_t>(3), 1, 1, 3);  // The first call rounds the weights.
  const auto start = std::chrono::steady_clock::now();
  for (const auto& entry : std::filesystem::recursive_directory_iterator(argv[2])) {
    if (entry.is_regular_file()) predictor.predict_file(entry);
  }
  std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
