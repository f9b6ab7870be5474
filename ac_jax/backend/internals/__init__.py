"""The tuning that defines primitives or edits jaxprs. `backend.tuning` decides whether it is used."""
