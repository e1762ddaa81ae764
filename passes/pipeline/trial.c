#include "passes/pipeline/trial.h"

#include "lib/support/both.h"
#include "lib/support/c_locale.h"

typedef struct {
  void (*run)(void *context, int index, const AsHost *host);
  void *context;
  int count, next;
  pthread_mutex_t lock;
} Batch;

typedef struct {
  Batch *batch;
  AsHost host;
} Worker;

static void *work(void *worker) {
  const Worker *w = worker;
  locale_t locale = as_locale_enter();
  pthread_mutex_lock(&w->batch->lock);
  while (w->batch->next < w->batch->count)
    w->batch->run(w->batch->context, w->batch->next++, &w->host);
  pthread_mutex_unlock(&w->batch->lock);
  as_locale_leave(locale);
  return NULL;
}

void as_trials_run(const AsHost *host, int count,
                   void (*run)(void *context, int index, const AsHost *host), void *context) {
  if (host->ir_lock || count < 2) {
    for (int i = 0; i < count; i++)
      run(context, i, host);
    return;
  }
  Batch batch = {run, context, count, .lock = PTHREAD_MUTEX_INITIALIZER};
  // Progress is told only on the caller's thread.
  Worker first = {&batch, *host}, second = {&batch, {host->diag, .ir_lock = &batch.lock}};
  first.host.ir_lock = &batch.lock;
  as_run_both(work, &first, &second);
  pthread_mutex_destroy(&batch.lock);
}

AsPlan as_pass_search(AsPass *pass, const AsGraph *graph, const AsPlanOptions *options) {
  const AsHost *host = pass->host;
  AsPlanOptions own = *options;
  own.progress = host->progress ? own.progress : NULL;
  if (host->ir_lock)
    pthread_mutex_unlock(host->ir_lock);
  AsPlan plan = as_plan_search(graph, &own, &pass->arena);
  if (host->ir_lock)
    pthread_mutex_lock(host->ir_lock);
  return plan;
}

AsPlanOptions as_trial_options(const AsPlanOptions *options, int time_limit_divisor) {
  AsPlanOptions trial = *options;
  trial.is_trial = trial.may_give_up = true;
  trial.wants_baselines = trial.wants_bound = trial.wants_saved = false;
  trial.time_limit_seconds /= time_limit_divisor;
  return trial;
}

// The copy has a pass of its own, so that its memory is freed.
AsPlan as_function_try_cut(const AsHost *host, MlirOperation module, const AsFunction *function,
                           AsCut *cut, const void *context, const AsPlanOptions *options) {
  AsDiag unheard = {0};
  AsHost deaf = *host;
  deaf.diag = &unheard;
  AsPass own;
  AsFunction copy;
  AsPlan plan = {0};
  MlirOperation clone = mlirOperationClone(function->op);
  if (as_pass_begin(&own, module, &deaf) && as_function_read(&copy, &own, clone) &&
      cut(context, &own, &copy))
    plan = as_pass_search(&own, &copy.graph, options);
  as_pass_end(&own);
  as_diag_release(&unheard);
  mlirOperationDestroy(clone);
  return (AsPlan){.legal = plan.legal,
                  .fits = plan.legal && plan.fits,
                  .step_seconds = plan.step_seconds,
                  .memory = plan.memory,
                  .crowding = plan.crowding};
}
