#include <fmt/format.h>

#include "command.h"

namespace flashcaps::cli {
namespace {

void print_recipes(const std::vector<api::RecipeSummary>& recipes) {
  constexpr const char* kRow = "{:>12} {:>7} {:>10} {:>5}  {}\n";
  print(kRow, "ours", "spread", "published", "runs", "recipe");
  for (const api::RecipeSummary& recipe : recipes) {
    const auto print_row = [&](const api::Figure& figure, const char* of_what) {
      print(kRow, figure.runs == 0 ? "not measured" : percent(figure.mean), percent(figure.std, ""),
            percent(figure.published), figure.runs, recipe.recipe + of_what + (recipe.short_run ? " (short run)" : ""));
    };
    print_row(recipe.singles, "");
    if (recipe.pairs) print_row(*recipe.pairs, ", on pairs");
  }
}

}  // namespace

void add_reproduce(CLI::App& app) {
  const auto request = std::make_shared<api::ReproduceRequest>();
  const auto run = [request] {
    stop_on_signals(request->on_start, request->should_stop);
    return api::reproduce(*request);
  };
  CLI::App* command = add_command(app, "reproduce", "List the papers' recipes, or run some", run, print_recipes);
  command->add_option("RECIPE", request->recipes, "Names, patterns such as 'zs-mnist-*', or files");
  command->add_option("--seeds", request->seeds, "Runs of each recipe")->check(CLI::Range(1, 1000).description(""));
  command->add_option("--data", request->data, "A copy of the recipes' data, in place of a download")
      ->type_name("DATA");
  command->add_option("--results", request->results, "The folder of records; by default results")->type_name("FOLDER");
  command->add_option("--runs", request->runs, "The folder of runs; by default runs")->type_name("FOLDER");
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
