// One compartment in closed form, from each row to the next.
data {
  int centred, subjects, rows, samples;
  array[rows] int subject, sample;
  vector[rows] elapsed, dose;
  vector[subjects] weight, low;
  vector[samples] y;
}
parameters {
  real<offset=-4> log_cl;
  real log_v;
  real<lower=0> cl_sd, v_sd, noise;
  real<lower=-0.9, upper=2> apgar;
  vector<offset=log_cl * !centred, multiplier=(centred ? 1 : cl_sd)>[subjects] own_cl;
  vector<offset=log_v * !centred, multiplier=(centred ? 1 : v_sd)>[subjects] own_v;
}
model {
  vector[subjects] volume = exp(own_v) .* weight .* (1 + apgar * low);
  vector[subjects] rate = exp(own_cl) .* weight ./ volume;
  vector[rows] kept = exp(-rate[subject] .* elapsed);
  vector[samples] mu;
  real amount = 0;
  for (i in 1:rows) {
    amount = i > 1 && subject[i] == subject[i - 1] ? fma(amount, kept[i], dose[i]) : dose[i];
    if (sample[i]) mu[sample[i]] = amount / volume[subject[i]];
  }
  log_cl ~ normal(-4, 2);
  log_v ~ normal(0, 2);
  [cl_sd, v_sd, noise] ~ std_normal();
  own_cl ~ normal(log_cl, cl_sd);
  own_v ~ normal(log_v, v_sd);
  y ~ normal(mu, noise * mu);
}
