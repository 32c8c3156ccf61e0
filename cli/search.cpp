#include <fmt/format.h>

#include "command.h"

namespace flashcaps::cli {
namespace {

void print_embedded(const api::EmbedResult& result) {
  print("wrote {} rows of {} values to {} (split: {}), and their paths and labels to {}\n", result.count, result.dims,
        result.out.string(), result.split, result.description.string());
}

void print_neighbors(const std::vector<api::Neighbors>& queries) {
  for (const auto& [query, neighbors] : queries) {
    print("{}\n", query);
    for (const auto& [index, path, label, distance] : neighbors)
      print("{:>10.4f}  {}{}\n", distance, path, label ? fmt::format(" ({})", *label) : "");
  }
}

template <class Request>
void add_shared_options(CLI::App& command, Request& request) {
  command.add_option("--split", request.images.split, "train, val, test or all, which is the default");
  command.add_option("--limit", request.images.limit, "Take a seeded sample of this many images")->check(positive());
  command.add_option("--batch-size", request.compute.batch_size, "Images at a time")->check(positive());
  add_features_option(command, request.features);
  add_reading_options(command, request.reading);
  add_compute_options(command, request.compute);
}

}  // namespace

void add_embed(CLI::App& app) {
  const auto request = std::make_shared<api::EmbedRequest>();
  CLI::App* command = add_command(
      app, "embed", "Write each image's capsules to a NumPy file", [request] { return api::embed(*request); },
      print_embedded);
  command->add_option("MODEL", request->model, "A .safetensors file or a run folder")->required();
  command->add_option("--data", request->images.data, "The data set; it needs no labels")->required();
  command->add_option("--out", request->out, "FILE.npy; paths and labels go to FILE.npy.json")->required();
  add_shared_options(*command, *request);
}

void add_neighbors(CLI::App& app) {
  const auto request = std::make_shared<api::NeighborsRequest>();
  CLI::App* command = add_command(
      app, "neighbors", "Find the images most like a query", [request] { return api::neighbors(*request); },
      print_neighbors);
  command->add_option("MODEL", request->model, "A .safetensors file or a run folder")->required();
  command->add_option("QUERY", request->queries, "Image files, folders of them, or files of arrays")->required();
  command->add_option("--data", request->images.data, "The images to search, or a file that embed wrote")->required();
  command->add_option("--topk", request->topk, "Images to list for each query")
      ->check(positive())
      ->capture_default_str();
  command->add_option("--grid", request->grid, "Draw each query beside its neighbours in FILE.png");
  add_shared_options(*command, *request);
}

}  // namespace flashcaps::cli
