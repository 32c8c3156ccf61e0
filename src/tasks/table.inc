// A line for each task, whose file defines NAME_task(). Data gets the first that suits it.
TASK(numbers)
TASK(masks)
TASK(anomalies)
TASK(no_labels)
TASK(several_labels)
TASK(one_label)
