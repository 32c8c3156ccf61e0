// What the user is told of the guesses: why none was taken, or what the chosen one leaves unused.
#pragma once

#include "data/layouts/layouts.h"

namespace flashcaps::data {

// Whether it has classes. A list of checksums or captions has a "class" for each image.
bool is_plausible(const Guess& guess);

// "pass --set layout=csv", which takes the guess whatever the checks say.
std::string how_to_confirm(const Guess& guess, const io::Path& data);

// Lists the contenders, each with the way to choose it or the reason why it fails.
Error unclear(const io::Path& data, const std::vector<Guess*>& contenders);

// Adds warnings, so that nothing which could hold labels or images is passed over in silence.
void name_the_unused(const Guesses& all, DataFiles& files, Guess& chosen);

// The likeliest reason why nothing, or only a folder with one class, was found; if there is one.
void throw_any_failure(const Guesses& all, bool has_pictures);
[[noreturn]] void throw_nothing_found(const io::Path& data, const Guesses& all, DataFiles& files,
                                      const ReadOptions& options);

// These two give sentences that each start with a space, or nothing. The first offers each label_pattern that finds
// classes in the files' names, and the second says if the folder seems to be for another job than classes.
std::string patterns_to_offer(const io::Path& data, DataFiles& files, const ReadOptions& options);
std::string other_job(DataFiles& files);

}  // namespace flashcaps::data
