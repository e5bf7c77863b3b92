"""Operations of web services, as SQL functions."""
